"""What a run is to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from gpusel._methods.base import Method
from gpusel._types import Mask


@dataclass(frozen=True)
class RunSpec:
    name: str
    method: Method
    given: Mapping[str, Any]  # every parameter as the user gave it, for a checkpoint and a report
    defaults: Mapping[str, Any]

    model: Any
    task: str
    importance: str | Callable[..., Any]
    explainer: str
    explain_rows: Any
    train_rows: Any
    cv: Any
    time_ordered: bool
    screens: bool | str
    keep: Any
    blocks: Any
    max_features: int | None
    device: str
    random_state: Any
    n_jobs: int | None
    max_duration: float | None
    progress: bool | None

    candidates: Mask | None = None  # the columns that an earlier run left

    @property
    def n_threads(self) -> int | None:
        return self.n_jobs or getattr(self.model, "n_jobs", None) or None

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Set the fields that `values` name, here or in the method."""
        method = replace(self.method, **fields_in(values, self.method))
        return replace(self, **fields_in(values, self), method=method)


def fields_in(values: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}
