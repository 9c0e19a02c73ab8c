"""How a run ends: a request, a signal or a failure in any thread, and never a hang."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from typing import Any, Callable, Iterable, Iterator, List, Optional

POLL_SECONDS = 0.1  # the longest that a waiting thread goes without looking at the Stop
CLOSE_SECONDS = 1.4  # for cameras and files to close, side by side
EXIT_SECONDS = 1.8  # from a signal to the end of the process, whatever is stuck


class Stop:
    """Shared by every thread of one run."""

    def __init__(self) -> None:
        # Plain attributes, because a signal handler sets them and must take no lock.
        self.requested = False
        self.signal_number: Optional[int] = None
        # Until the loop starts, a signal also raises KeyboardInterrupt: an engine build does not look here.
        self.interrupts = True
        self.failure: Optional[BaseException] = None
        self._threads: List[threading.Thread] = []
        self._lock = threading.Lock()

    def request(self) -> None:
        self.requested = True

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.requested = True

    def raise_failure(self) -> None:
        if self.failure is not None:
            raise self.failure

    def spawn(self, name: str, work: Callable[[], object]) -> threading.Thread:
        """Start a thread whose exception, if any, ends the run."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*still_running(self._threads), thread]
        return thread

    @property
    def running_threads(self) -> List[threading.Thread]:
        return still_running(self._threads)


def still_running(threads: Iterable[threading.Thread]) -> List[threading.Thread]:
    return [thread for thread in threads if thread.is_alive()]


def join_until(threads: Iterable[threading.Thread], deadline: float) -> None:
    """`deadline` is on the monotonic clock."""
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))


@contextmanager
def stop_on_signals(stop: Stop) -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into a request to stop, with a time limit."""

    def give_up(*_: Any) -> None:
        os._exit(128 + (stop.signal_number or 0))

    def handle(number: int, _: Any) -> None:
        if stop.signal_number is None:
            stop.signal_number = number
            stop.request()
            signal.signal(signal.SIGALRM, give_up)
            signal.setitimer(signal.ITIMER_REAL, EXIT_SECONDS)
            if stop.interrupts:
                raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)
