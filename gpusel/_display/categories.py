"""The four categories in which columns are shown: the three decisions, and one part of the first.

That part holds the columns that are relevant, though the model does without them.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpusel._run.result import Row
from gpusel._screens.stages import SCREENS

BY_A_SCREEN = "selected by a screen"

# The colours follow Okabe and Ito's, which colour-blind readers can tell apart. For print in grey,
# the categories differ in hatching or line style as well.
COLOURS = {
    "selected": "#0072b2",
    BY_A_SCREEN: "#a6d8f5",
    "tentative": "#e69f00",
    "rejected": "#999999",
}
HATCHES = {"selected": "", BY_A_SCREEN: "..", "tentative": "////", "rejected": ""}
LINE_STYLES = {"selected": "-", BY_A_SCREEN: "-.", "tentative": "--", "rejected": ":"}


def category_of(row: Row) -> str:
    """Return the category of one row of the results."""
    return BY_A_SCREEN if row["found_by"] in SCREENS else str(row["decision"])


def categories_of(results: pd.DataFrame) -> NDArray[np.str_]:
    """Return the category of each row of the results."""
    return np.array([category_of(row) for row in results.to_dict("records")], str)
