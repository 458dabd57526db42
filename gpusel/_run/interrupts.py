"""Lets a trial finish before Ctrl-C takes effect."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interrupt_afterwards() -> Iterator[None]:
    """Hold back the first Ctrl-C; a second one acts at once.

    XGBoost calls back into Python while it builds a matrix, and an interrupt raised there is lost.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    held: list[Any] = []

    def hold(number: int, frame: Any) -> None:
        held.extend((number, frame))
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            usual(*held)
