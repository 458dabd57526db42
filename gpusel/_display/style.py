"""How decisions and names are shown."""

from typing import Any

from gpusel._plan import KEEP, MODEL

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"selected": "#0072b2", "tentative": "#e69f00", "rejected": "#999999"}
ECHO = "selected by a screen"  # relevant, though the model does without it
COLOURS[ECHO] = "#a6d8f5"


def category_of(row: Any) -> str:
    """A key of COLOURS for a row of the results."""
    return str(row["decision"]) if row["found_by"] in ("", MODEL, KEEP) else ECHO


def printable(name: object, most: int | None = None) -> str:
    """Control characters in a name must not drive a terminal. A long name keeps both its ends."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}\u2026{text[-(most // 2 - 1) :]}"


def p_text(value: float) -> str:
    return "p < 1e-15" if value < 1e-15 else f"p = {value:.2g}"
