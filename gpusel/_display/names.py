"""Users' names as text that is safe to show, and short enough."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

from gpusel._words import escaped

MAX_LENGTH_IN_TEXT = 60  # of a name in a sentence or a list

_ELLIPSIS = "\u2026"
_CONTEXT_LENGTH = 4  # An excerpt begins so many characters before the first that differs.


def printable(name: object, max_length: int | None = None) -> str:
    """Return the name with its control characters escaped, so that it cannot drive a terminal.

    A name that is longer than `max_length` loses its middle.
    """
    text = escaped(str(name))
    if max_length is None or len(text) <= max_length:
        return text
    half = max_length // 2
    return text[:half] + _ELLIPSIS + text[-(half - 1) :]


def labels_for(names: Iterable[object], max_length: int) -> list[str]:
    """Return a short label for each name, of which no two are alike.

    Names that agree at both their ends are labelled by the part in which they differ.
    """
    texts = [printable(name) for name in names]
    labels = [printable(text, max_length) for text in texts]

    shared_labels = [label for label, count in Counter(labels).items() if count > 1]
    for shared_label in shared_labels:
        indices = [index for index, label in enumerate(labels) if label == shared_label]
        excerpts = _distinct_excerpts([texts[index] for index in indices], max_length)
        for index, excerpt in zip(indices, excerpts, strict=True):
            labels[index] = excerpt
    return labels


def _distinct_excerpts(texts: list[str], max_length: int) -> list[str]:
    """Return the texts from about where they first differ. Those still alike are numbered."""
    start = max(_first_difference(texts) - _CONTEXT_LENGTH, 0)
    stop = start + max_length - 2 * len(_ELLIPSIS)
    excerpts = [_ELLIPSIS + text[start:stop] + _ELLIPSIS for text in texts]

    length_before_number = max_length - len(" (1)")
    return [
        excerpt if excerpts.count(excerpt) == 1 else f"{excerpt[:length_before_number]} ({number})"
        for number, excerpt in enumerate(excerpts, start=1)
    ]


def _first_difference(texts: list[str]) -> int:
    """Return the index of the first character in which the texts differ, or 0 if none does."""
    for index, characters in enumerate(zip_longest(*texts)):
        if len(set(characters)) > 1:
            return index
    return 0
