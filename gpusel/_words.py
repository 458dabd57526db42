"""Writes names, counts, lists and numbers as they read in a sentence."""

import unicodedata
from collections.abc import Sequence

# Characters that would break a line, or turn the text around them from right to left.
_DISRUPTIVE = "\u2028\u2029\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def escaped(text: str) -> str:
    """Return the text with its control characters escaped, so that it cannot drive a terminal.

    The spaces and joiners of other scripts stay, though Python does not count them as printable.
    """
    if text.isprintable():
        return text
    return "".join(repr(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs") or char in _DISRUPTIVE


def quoted(name: object) -> str:
    """Return a name as a sentence shows it: text is `escaped`, and put between quotes."""
    if not isinstance(name, str):
        return repr(name)
    quote = '"' if "'" in name and '"' not in name else "'"
    return f"{quote}{escaped(name)}{quote}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return the count with its noun, as in "1 column" or "2,000 columns".

    The noun may bring its verb along, as in ``counted(n, "column is", "columns are")``.
    """
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


def in_words(items: Sequence[str], max_items: int = 10) -> str:
    """Return the items as "a, b and c", or as "a, b and 3 more" past `max_items`."""
    shown = list(items[:max_items])
    if len(items) > max_items:
        shown.append(f"{len(items) - max_items:,} more")

    all_but_last = ", ".join(shown[:-1])
    last = shown[-1] if shown else ""
    if all_but_last and last:
        return f"{all_but_last} and {last}"
    return all_but_last or last


def rough_duration(seconds: float) -> str:
    """Return a long time in the largest unit of which it holds two, as in "3 hours"."""
    units = {"year": 365 * 86_400, "day": 86_400, "hour": 3600, "minute": 60}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "minute")
    return counted(round(seconds / units[unit]), unit)


def format_distinctly(one: float, other: float) -> tuple[str, str]:
    """Return two numbers as text, with the three to eight digits that show how they differ."""
    for n_digits in range(3, 9):
        one_text = f"{one:.{n_digits}g}"
        other_text = f"{other:.{n_digits}g}"
        if one == other or one_text != other_text:
            break
    return one_text, other_text
