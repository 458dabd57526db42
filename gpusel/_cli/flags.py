"""Messages name the library's arguments. On the command line, they name its flags."""

import re

_FLAGS = {
    "time_ordered=True": "--time-ordered",
    "screens=False": "--no-screens",
    "screen=None": "a larger --alpha",
    "groups=": "--group",
    "sample_weight": "--weight",
    "max_features": "--max-features",
    "n_trials": "--trials",
    "subset(X, tentative=True)": "apply --tentative",
    "subset(X, duplicates=False)": "apply --no-duplicates",
    "MinimalSet finds": "--method minimal finds",
    'task="survival" (time, then event)': "--event",
}
_WITH_VALUES = {
    name: "--" + name.replace("_", "-")
    for name in ("task", "device", "fdr", "alpha", "n_features", "max_features")
}
_WITH_VALUES["random_state"] = "--seed"
# Quoted text is the user's own, such as a column's name.
_QUOTED = r"(?<!\w)'[^']*'"
_FIXED = "|".join(map(re.escape, _FLAGS))
_NAMES = "|".join(_WITH_VALUES)
_ARGUMENT = re.compile(
    rf"{_QUOTED}|(?<![\w/.-])(?:(?P<fixed>{_FIXED})(?![=\w])"
    rf'|(?P<name>{_NAMES})="?(?P<value>[\w:]+(?:\.\d+)?)"?)'
)


def with_flags(message: str) -> str:
    def flag(match: re.Match[str]) -> str:
        if match["name"]:
            return f"{_WITH_VALUES[match['name']]} {match['value']}"
        return _FLAGS.get(match["fixed"], match[0])

    return _ARGUMENT.sub(flag, message)
