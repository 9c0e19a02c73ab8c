"""A window for each source, with OpenCV's own where it has one and with Tk otherwise."""

import ctypes
import gc
import importlib.util
import re
from typing import Any, Callable, Dict, Optional, Union

import cv2
import numpy as np

from edge.errors import UserError
from edge.frames import Result
from edge.outputs.output import Output
from edge.outputs.preview import shrunk
from edge.run_stats import RunStats
from edge.stopping import Stop

_QUIT_KEYS = (ord("q"), 27)


def why_no_window() -> Optional[str]:
    """None if a window can be shown. Asks the X server first, because Qt aborts on a dead display."""
    try:
        xlib = ctypes.CDLL("libX11.so.6")
    except OSError:
        return "there is no display"
    xlib.XOpenDisplay.restype = ctypes.c_void_p
    display = xlib.XOpenDisplay(None)
    if not display:
        return "there is no display"
    xlib.XCloseDisplay(ctypes.c_void_p(display))
    if not (_opencv_has_windows() or importlib.util.find_spec("_tkinter")):
        return "neither this OpenCV nor this Python can open one; install python3-tk"
    return None


def _opencv_has_windows() -> bool:
    return bool(re.search(r"(GTK\+?|QT): +YES", cv2.getBuildInformation()))


class Window(Output):
    """Shows the newest frame, so a slow display slows nothing else. Closing it, or q, ends the run."""

    name = "the window"
    needs_pictures = True
    tick_seconds = 1 / 60

    def __init__(self) -> None:
        problem = why_no_window()
        if problem:
            raise UserError("cannot show a window: {}. `--output web` needs none".format(problem))
        self._unseen: Dict[str, Result] = {}
        self._toolkit: Union[_OpenCvWindows, _TkWindows, None] = None

    def open(self, stats: RunStats, stop: Stop) -> None:
        self._toolkit = _OpenCvWindows(stop.request) if _opencv_has_windows() else _TkWindows(stop.request)

    def write(self, result: Result) -> None:
        self._unseen[result.frame.source.name] = result

    def tick(self) -> None:
        assert self._toolkit
        for name in list(self._unseen):
            self._toolkit.show("yolov7sd: " + name, shrunk(self._unseen.pop(name).annotated()))
        self._toolkit.handle_events()

    def close(self) -> None:
        if self._toolkit:
            self._toolkit.close()
        self._toolkit = None
        gc.collect()  # Tcl aborts if any thread but this one frees it


class _OpenCvWindows:
    def __init__(self, on_quit: Callable[[], None]) -> None:
        self._on_quit = on_quit
        self._visible: Dict[str, bool] = {}

    def show(self, title: str, bgr: np.ndarray) -> None:
        cv2.imshow(title, bgr)
        self._visible.setdefault(title, False)

    def handle_events(self) -> None:
        if self._visible and (
            cv2.waitKey(1) & 0xFF in _QUIT_KEYS or any(map(self._was_closed, self._visible))
        ):
            self._on_quit()

    def _was_closed(self, title: str) -> bool:
        try:
            # GTK forgets a closed window's flags, and only Qt knows whether one is visible.
            if cv2.getWindowProperty(title, cv2.WND_PROP_AUTOSIZE) < 0:
                return True
            was_visible = self._visible[title]
            self._visible[title] = cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) > 0
            return was_visible and not self._visible[title]
        except cv2.error:
            return True

    def close(self) -> None:
        cv2.destroyAllWindows()


class _TkWindows:
    def __init__(self, on_quit: Callable[[], None]) -> None:
        import tkinter

        self._tk = tkinter
        self._on_quit = on_quit
        self._root = tkinter.Tk(className="yolov7sd")
        self._root.withdraw()
        self._photos: Dict[str, Any] = {}

    def show(self, title: str, bgr: np.ndarray) -> None:
        if title not in self._photos:
            window = self._tk.Toplevel(self._root)
            window.title(title)
            window.protocol("WM_DELETE_WINDOW", self._on_quit)
            for key in ("q", "<Escape>"):
                window.bind(key, lambda _: self._on_quit())
            self._photos[title] = self._tk.PhotoImage(master=self._root)
            self._tk.Label(window, image=self._photos[title], borderwidth=0).pack()
        height, width = bgr.shape[:2]
        self._photos[title].configure(data=cv2.imencode(".ppm", bgr)[1].tobytes(), width=width, height=height)

    def handle_events(self) -> None:
        self._root.update()

    def close(self) -> None:
        self._photos.clear()
        self._root.destroy()
