"""The checks of `yolov7sd doctor`. Each imports what it examines, so a broken library is only a finding."""
