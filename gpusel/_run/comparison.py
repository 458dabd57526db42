"""What selecting costs: held-out scores with the selected columns and with all."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Comparison:
    folds: pd.DataFrame
    score_name: str
    n_columns: int

    @property
    def score_all(self) -> float:
        return float(self.folds["score_all"].mean())

    @property
    def score_selected(self) -> float:
        return float(self.folds["score_selected"].mean())

    @property
    def difference(self) -> float:
        return float(self.folds["difference"].mean())

    @property
    def difference_se(self) -> float:
        return float(self.folds["difference"].std() / self.folds["difference"].count() ** 0.5)
