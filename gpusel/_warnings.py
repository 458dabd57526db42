"""The one warning class, and a record of what a fit has warned of."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_record: ContextVar[list[str]] = ContextVar("record")


class SelectionWarning(UserWarning):
    """Something about the data or settings that bears on how far a selection can be trusted."""


def warn(message: str) -> None:
    """At once, and once in a fit."""
    if message not in (record := _record.get([])):
        record.append(message)
        warnings.warn(message, SelectionWarning, stacklevel=2)


@contextmanager
def recording_warnings(given: Sequence[str] = ()) -> Iterator[list[str]]:
    token = _record.set(list(given))
    try:
        yield _record.get()
    finally:
        _record.reset(token)
