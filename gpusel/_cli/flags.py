"""Rewords the library's messages, which name its arguments, to name the command line's flags."""

import re

# Phrases that are replaced whole.
_PHRASES = {
    "time_ordered=True": "--time-ordered",
    "screens=False": "--no-screens",
    "screen=None": "a larger --alpha",
    "Leave the column out": "Pass --drop for the column, or --carry to copy it untested",
    "groups=": "--group",
    "given=": "--given",
    "sample_weight": "--weight",
    "max_features": "--max-features",
    "n_trials": "--trials",
    "subset(X, tentative=True)": "apply --tentative",
    "subset(X, duplicates=False)": "apply --no-duplicates",
    "MinimalSet finds": "--method minimal finds",
    'task="survival" (time, then event)': "--event",
}

# Arguments whose value is kept: device="cpu" becomes --device cpu.
_FLAG_OF_ARGUMENT = {
    "task": "--task",
    "device": "--device",
    "fdr": "--fdr",
    "alpha": "--alpha",
    "n_features": "--n-features",
    "max_features": "--max-features",
    "max_order": "--max-order",
    "random_state": "--seed",
}

# Quoted text is the user's own, such as a column's name. It is matched so that it is skipped whole.
_QUOTED = r"(?<!\w)'[^']*'"
_NOT_WITHIN_WORD_OR_PATH = r"(?<![\w/.-])"
_PHRASE = rf"(?P<phrase>{'|'.join(map(re.escape, _PHRASES))})(?![=\w])"
_ASSIGNMENT = rf'(?P<argument>{"|".join(_FLAG_OF_ARGUMENT)})="?(?P<value>[\w:]+(?:\.\d+)?)"?'
_MENTION = re.compile(rf"{_QUOTED}|{_NOT_WITHIN_WORD_OR_PATH}(?:{_PHRASE}|{_ASSIGNMENT})")


def with_flags(message: str) -> str:
    """Return the message with each of the library's arguments replaced by its flag."""
    return _MENTION.sub(_replacement, message)


def _replacement(match: re.Match[str]) -> str:
    if match["argument"]:
        return f"{_FLAG_OF_ARGUMENT[match['argument']]} {match['value']}"
    if match["phrase"]:
        return _PHRASES[match["phrase"]]
    return match[0]
