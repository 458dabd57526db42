"""The five categories in which columns are shown: the three decisions, and two parts of the first.

Those parts hold the columns that a screen selected: the ones that act together with others, and the
ones that are relevant, though the model does without them.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._run.result import Row
from gpusel._screens.stages import SCREENS

BY_A_SCREEN = "selected by a screen"
WITH_PARTNERS = "selected with partners"
BY_ANY_SCREEN = (BY_A_SCREEN, WITH_PARTNERS)

# The screens that test a column only together with others.
JOINT_SCREENS = ("pair", "triple", "combination")

# The colours follow Okabe and Ito's, which colour-blind readers can tell apart. For print in grey,
# the categories differ in hatching or line style as well.
COLOURS = {
    "selected": "#0072b2",
    BY_A_SCREEN: "#a6d8f5",
    WITH_PARTNERS: "#009e73",
    "tentative": "#e69f00",
    "rejected": "#999999",
}
HATCHES = {
    "selected": "",
    BY_A_SCREEN: "..",
    WITH_PARTNERS: "xx",
    "tentative": "////",
    "rejected": "",
}
LINE_STYLES: dict[str, Any] = {
    "selected": "-",
    BY_A_SCREEN: "-.",
    WITH_PARTNERS: (0, (8, 1.5)),
    "tentative": "--",
    "rejected": ":",
}


def category_of(row: Row) -> str:
    """Return the category of one row of `Result.ranked`."""
    if row["found_by"] in JOINT_SCREENS:
        return WITH_PARTNERS
    if row["found_by"] in SCREENS:
        return WITH_PARTNERS if row["has_partners"] else BY_A_SCREEN
    return str(row["decision"])


def categories_of(ranked: pd.DataFrame) -> NDArray[np.str_]:
    """Return the category of each of these rows of `Result.ranked`."""
    return np.array([category_of(row) for row in ranked.to_dict("records")], str)
