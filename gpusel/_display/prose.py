"""Fixed words, as a reader who does not know the methods gets them."""

from typing import Any

from gpusel._screens.stages import SCREENS

SHUFFLED = (
    "A model was trained to predict the target several times; each time is a trial. Beside the "
    "real columns it got shuffled copies, or shadows, which cannot tell it anything."
)
DIRECT_TESTS = (
    "A model passes over a column if others tell it the same. So each column was also tested "
    "directly against the target."
)
NO_CAUSE = "A link to the target need not be a cause."
SCORES = {
    "AUC": "AUC is the chance of ranking a row of a class above one of another: 0.5 is guessing, "
    "and 1 is perfect.",
    "R2": "R2 is the share of the target's variation that is predicted: 0 is no better than "
    "guessing the mean, and 1 is perfect.",
    "concordance": "Concordance is the chance of telling which of two rows has its event first: "
    "0.5 is guessing, and 1 is perfect.",
    "NDCG": "NDCG tells how well each query's rows are ordered: 1 is perfect, and guessing often "
    "gives well above 0.5.",
    "negative Poisson deviance": "Poisson deviance measures the error in the predicted counts: 0 "
    "is perfect, and further below 0 is worse.",
    "accuracy": "Accuracy is the share of rows that are predicted right: 1 is perfect.",
}
SCORES |= {"roc_auc": SCORES["AUC"], "r2": SCORES["R2"]}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"selected": "#0072b2", "tentative": "#e69f00", "rejected": "#999999"}
ECHO = "selected by a screen"  # relevant, though the model does without it
COLOURS[ECHO] = "#a6d8f5"
DECISIONS = {"selected": "selected", "tentative": "undecided", "rejected": "rejected"}


def score_meaning(name: str) -> str:
    return SCORES.get(name, "A larger score is better.")


def category_of(row: Any) -> str:
    """A key of COLOURS for a row of the results."""
    return ECHO if row["found_by"] in SCREENS else str(row["decision"])
