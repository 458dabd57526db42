"""Fixed words, as a reader who does not know the methods gets them."""

SHUFFLED = (
    "A model was trained to predict the target several times; each time is a trial. Beside the "
    "real columns it got shuffled copies, or shadows, which cannot tell it anything."
)
DIRECT_TESTS = (
    "A model passes over a column if others tell it the same. So each column was also tested "
    "directly against the target."
)
NO_CAUSE = "A link to the target need not be a cause."

DECISION_WORDS = {"selected": "selected", "tentative": "undecided", "rejected": "rejected"}

_SCORE_MEANINGS = {
    "AUC": (
        "AUC is the chance of ranking a row of a class above one of another: 0.5 is guessing, "
        "and 1 is perfect."
    ),
    "R2": (
        "R2 is the share of the target's variation that is predicted: 0 is no better than "
        "guessing the mean, and 1 is perfect."
    ),
    "concordance": (
        "Concordance is the chance of telling which of two rows has its event first: "
        "0.5 is guessing, and 1 is perfect."
    ),
    "NDCG": (
        "NDCG tells how well each query's rows are ordered: 1 is perfect, and guessing often "
        "gives well above 0.5."
    ),
    "negative Poisson deviance": (
        "Poisson deviance measures the error in the predicted counts: 0 is perfect, and further "
        "below 0 is worse."
    ),
    "accuracy": "Accuracy is the share of rows that are predicted right: 1 is perfect.",
}
_SCIKIT_LEARN_SCORE_NAMES = {"roc_auc": "AUC", "r2": "R2"}


def score_meaning(name: str) -> str:
    """Return a sentence on how to read the score of this name."""
    name = _SCIKIT_LEARN_SCORE_NAMES.get(name, name)
    return _SCORE_MEANINGS.get(name, "A larger score is better.")
