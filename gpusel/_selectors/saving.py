"""A fitted selector as a JSON document, and back. docs/saving.md gives the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpusel
from gpusel import __version__
from gpusel._backend.containers import to_host
from gpusel._display.output import replacing
from gpusel._migrations.selections import upgrade_document, upgrade_fitted
from gpusel._run.result import column_index
from gpusel._selectors.plain import Unsaved, from_json, name_key, to_json

FORMAT, FORMAT_VERSION = "gpusel-selection", 1
_FACTS = "stop_reason task device n_workers explainer seed timings duration warnings"
_OBJECT_COLUMNS = ("duplicate_of", "block", "removed", "twin", "label")


def write_selection(selector: Any, path: Path) -> None:
    try:
        names = to_json(selector._names)
        for name, back in zip(selector._names, from_json(names), strict=True):
            if name_key(name) != name_key(back):
                raise TypeError(f"{name!r} would be loaded as {back!r}")
    except TypeError as error:
        raise TypeError(f"Column name {error}. Name the columns by text or numbers.") from error
    facts = {name: to_json(getattr(selector, f"{name}_")) for name in _FACTS.split()}
    settled = selector._duplicates_once_settled
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "gpusel": __version__,
        **_described(selector),
        "selected": to_json(selector.selected_),
        "columns": names,
        "named": selector._fitted_on_frame,
        **facts,
        "seed": str(selector.seed_),  # too long for most readers' numbers
        "results": _by_column(selector.results_),
        "path": _by_column(selector.path_.reset_index()) if hasattr(selector, "path_") else None,
        "duplicates_once_settled": to_json(settled),
        "target_name": _parameter(("", selector.target_name_))[1],
        "n_rows": to_json(selector.n_rows_),
        "file": selector._file,
        "effects": None if selector._effects is None else _by_column(selector._effects),
        "output_names": selector._output_names,
        "thresholds": to_json(selector.threshold_history_),
        "history": [to_json(_while_in_trials(each)) for each in selector.history_.to_numpy().T],
    }
    if selector._deciding_p_values is not None:
        document["deciding_p_values"] = to_json(selector._deciding_p_values)
    document["sha256"] = _digest(json.dumps(document))
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    with replacing(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def read_selection(path: Path) -> Any:
    """Only gpusel's selectors are ever built."""
    content = path.read_bytes()
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            reason = "is not a saved gpusel selection"
        elif document["version"] > FORMAT_VERSION:
            reason = f"has format {document['version']}, of a later gpusel: upgrade to load it"
        elif document["sha256"] != _digest(content):
            reason = "is damaged or was edited: its checksum does not match"
        else:
            return _restored(upgrade_document(document))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = f"is damaged, or is not a saved gpusel selection ({type(error).__name__}: {error})"
    raise ValueError(f"{path} {reason}.")


def _digest(text: str | bytes) -> str:
    """Of the content alone, so that another tool may lay the file out anew."""
    document = json.loads(text, parse_int=float)
    document.pop("sha256", None)
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _described(selector: Any) -> dict[str, Any]:
    """A subclass is saved as the class of gpusel's that it comes from."""
    kind = next(each for each in type(selector).__mro__ if each.__module__ == "gpusel")
    given = {name: getattr(selector, name) for name in kind()._defaults() if name != "client"}
    return {"selector": kind.__name__, "parameters": dict(map(_parameter, given.items()))}


def _parameter(setting: tuple[str, Any]) -> tuple[str, Any]:
    name, value = setting
    if hasattr(value, "_method"):
        return name, _described(value)
    try:
        return name, to_json(value)
    except TypeError:
        return name, to_json(Unsaved(repr(value)))


def _built(described: dict[str, Any]) -> Any:
    parameters = {
        name: _built(value) if isinstance(value, dict) and "selector" in value else from_json(value)
        for name, value in described["parameters"].items()
    }
    kinds = {name: getattr(gpusel, name) for name in gpusel._METHODS.values()}
    return kinds[described["selector"]](**parameters)


def _by_column(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"name": str(name), "type": _type_of(name, values), "values": to_json(values)}
        for name, values in frame.items()
    ]


def _type_of(name: Any, values: "pd.Series[Any]") -> str:
    by_kind = {"i": "integer", "f": "number"}
    return "names" if name in _OBJECT_COLUMNS else by_kind.get(values.dtype.kind, "text")


def _frame(columns: list[dict[str, Any]]) -> pd.DataFrame:
    dtypes: dict[str, Any] = {"integer": int, "number": float, "names": object, "text": None}
    return pd.DataFrame(
        {
            each["name"]: pd.Series(from_json(each["values"]), dtype=dtypes[each["type"]])
            for each in columns
        }
    )


def _while_in_trials(importances: Any) -> Any:
    return importances[: np.flatnonzero(~np.isnan(importances)).max(initial=-1) + 1]


def _restored(document: dict[str, Any]) -> Any:
    selector, names = _built(document), from_json(document["columns"])
    index, thresholds = column_index(names), from_json(document["thresholds"])
    trials = pd.RangeIndex(1, len(thresholds) + 1, name="trial")
    history = np.full((len(trials), len(names)), np.nan)
    for column, importances in zip(history.T, from_json(document["history"]), strict=True):
        column[: len(importances)] = importances
    settled = from_json(document["duplicates_once_settled"])
    state = {f"{name}_": from_json(document[name]) for name in _FACTS.split()} | {
        "seed_": int(document["seed"]),
        "n_trials_": len(trials),
        "n_features_in_": len(names),
        "history_": pd.DataFrame(history, trials, index),
        "threshold_history_": pd.Series(thresholds, trials, float, "threshold"),
        "_names": names,
        "target_name_": from_json(document["target_name"]),
        "n_rows_": document["n_rows"],
        "_file": document["file"],
        "_effects": document["effects"] and _frame(document["effects"]),
        "_output_names": document["output_names"],
        "_fitted_on_frame": document["named"],
        "_duplicates_once_settled": settled and pd.Series(settled, index, object, "duplicate_of"),
    }
    if document["named"] and all(isinstance(name, str) for name in names):
        state["feature_names_in_"] = np.array(names, object)
    if document["path"] is not None:
        state["path_"] = _frame(document["path"]).set_index("n_features")
    if "deciding_p_values" in document:
        p_values = from_json(document["deciding_p_values"])
        state["_deciding_p_values"] = pd.Series(p_values, index, float, "p_value")
    state["results_"] = _frame(document["results"]).set_axis(index)
    vars(selector).update(upgrade_fitted({name: to_host(value) for name, value in state.items()}))
    selector._adopt(selector.results_)
    return selector
