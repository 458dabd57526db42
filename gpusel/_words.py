"""Numbers in sentences."""

from collections.abc import Sequence


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """The `noun` may bring its verb: "column is", and "columns are"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_words(items: Sequence[str], most: int = 10) -> str:
    """As "a, b and c", or "a, b and 3 more"."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def told_apart(one: float, other: float) -> tuple[str, str]:
    """With three digits, or as many as show that they differ."""
    for digits in range(3, 9):
        texts = f"{one:.{digits}g}", f"{other:.{digits}g}"
        if one == other or texts[0] != texts[1]:
            break
    return texts
