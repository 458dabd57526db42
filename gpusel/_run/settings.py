"""What the user asked for. `choices.py` has what each "auto" among those comes to."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from gpusel._methods.base import Method
from gpusel._run.result import Wording


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A selector's parameters, once they are checked. Nothing changes them afterwards.

    The fields from `model` on are the parameters that every selector has. Those of one method are
    the fields of `method`.
    """

    name: str  # Of the selector's class.
    method: Method
    wording: Wording
    parameters: Mapping[str, Any]  # All but the client, as they were given, for a checkpoint.
    defaults: Mapping[str, Any]  # Of those parameters.

    model: Any  # An estimator of any library, or None.
    task: str
    importance: str | Callable[..., Any]
    explainer: str
    explain_rows: int | str | None
    train_rows: int | str | None
    cv: Any  # A number, a splitter, or its splits.
    time_ordered: bool
    screens: bool | str
    shortlist: bool | str
    max_order: int | str
    keep: Iterable[Hashable] | Hashable
    blocks: Mapping[Hashable, Iterable[Hashable]] | None
    max_features: int | None
    device: str
    random_state: int | np.random.Generator | np.random.RandomState | None
    n_jobs: int | None
    max_duration: float | None
    progress: bool | None

    @property
    def n_threads(self) -> int | None:
        """The threads that the user or the model asks for; None is all."""
        return self.n_jobs or getattr(self.model, "n_jobs", None) or None

    @property
    def given_columns(self) -> Any:
        """The columns that a conditional test takes as known. They are kept too."""
        return self.method.given_columns()


def fields_in(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """Return those of `values` that are fields of a dataclass."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}
