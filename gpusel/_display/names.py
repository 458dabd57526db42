"""Users' names as text that is safe to show, and short enough."""

from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest

_CONTEXT = 4  # characters before the first that differs


def printable(name: object, most: int | None = None) -> str:
    """Control characters in a name must not drive a terminal. A long name keeps both its ends."""
    text = str(name)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\u2026{text[-(most // 2 - 1) :]}"


def labels_for(names: Iterable[object], most: int) -> list[str]:
    """No two are alike: where the ends of names agree, they show what differs."""
    texts = list(map(printable, names))
    labels = [printable(text, most) for text in texts]
    for label in [label for label, count in Counter(labels).items() if count > 1]:
        alike = [at for at, each in enumerate(labels) if each == label]
        by_place = enumerate(zip_longest(*(texts[at] for at in alike)))
        first = max(next((at for at, chars in by_place if len(set(chars)) > 1), 0) - _CONTEXT, 0)
        parts = [f"\u2026{texts[at][first : first + most - 2]}\u2026" for at in alike]
        for turn, (at, part) in enumerate(zip(alike, parts, strict=True), 1):
            labels[at] = part if parts.count(part) == 1 else f"{part[: most - 4]} ({turn})"
    return labels
