"""Tidying up when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def tidy_if_ended() -> Iterator[None]:
    """A signal that would end the process at once lets the enclosed code unwind, and then ends it.

    A program's own handlers are left alone. Only the main thread can hear a signal.
    """
    heard: list[int] = []

    def unwind(number: int, frame: object) -> None:
        heard.append(number)
        if len(heard) == 1:  # A second would cut the tidying short.
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in _ENDING if is_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if heard:
            signal.raise_signal(heard[0])
