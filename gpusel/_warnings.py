"""The one warning class, and a record of what a fit has warned of."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_recorded_messages: ContextVar[list[str]] = ContextVar("recorded_messages")


class SelectionWarning(UserWarning):
    """Something about the data or settings that bears on how far a selection can be trusted.

    A fitted selector also keeps the messages in ``warnings_``, even if they were silenced.

    Examples
    --------
    Two trials are too few for this selector. Silence its warning, and read the message afterwards:

    >>> import warnings
    >>> import numpy as np
    >>> from gpusel import SelectionWarning, ShadowFDR
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 4))
    >>> y = X[:, 0] + rng.normal(size=200)
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", SelectionWarning)
    ...     selector = ShadowFDR(n_trials=2, screens=False, random_state=0).fit(X, y)
    >>> print(selector.warnings_[0])
    2 trials pool too few shadows for a lone signal to be selected at fdr=0.1: that takes 10.
    """


def warn(message: str) -> None:
    """Issue a SelectionWarning at once, unless the present recording holds its message already."""
    messages = _recorded_messages.get([])
    if message not in messages:
        messages.append(message)
        warnings.warn(message, SelectionWarning, stacklevel=2)


@contextmanager
def recording_warnings(already_issued: Sequence[str] = ()) -> Iterator[list[str]]:
    """Yield a list that collects each message of `warn` within the `with` block, once.

    The list starts with the messages in `already_issued`, so those are not issued again.
    """
    messages = list(already_issued)
    token = _recorded_messages.set(messages)
    try:
        yield messages
    finally:
        _recorded_messages.reset(token)
