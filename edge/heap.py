"""Keeps resident memory flat over months of reconnecting.

glibc gives new threads arenas of their own, up to eight a core, and each keeps what was freed in it.
Every connection and every segment starts threads, so without this the process grows with no leak.
"""

import ctypes

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def limit_arenas() -> None:
    """Call before starting threads."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
