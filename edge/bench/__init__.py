"""`yolov7sd bench`: a child process times one configuration while its parent watches the board."""
