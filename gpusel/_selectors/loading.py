"""Reads a fitted selector from the JSON document that `save` wrote."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import gpusel
from gpusel._backend.containers import to_host
from gpusel._migrations.selections import (
    PARAMETERS_VERSION_KEY,
    upgrade_document,
    upgrade_parameters,
    upgrade_results,
)
from gpusel._run.result import STORED_FIELDS, column_index, trial_index
from gpusel._selectors.base import Selector
from gpusel._selectors.forms import read_field
from gpusel._selectors.plain import from_json
from gpusel._selectors.saving import FORMAT, FORMAT_VERSION, checksum


def load(path: str | os.PathLike[str]) -> Selector:
    """Read a fitted selector that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : path
        The JSON file.

    Returns
    -------
    selector
        It has the saved one's attributes, summary, plots, report and `transform`.

    Raises
    ------
    ValueError
        If the file is damaged, or has the format of a later version.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import numpy as np
    >>> import gpusel
    >>> X = np.random.default_rng(0).normal(size=(300, 5))
    >>> y = X[:, 0] + X[:, 1]
    >>> selector = gpusel.BorutaShap(max_features=2, random_state=0).fit(X, y)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     selector.save(Path(folder, "selection.json"))
    ...     loaded = gpusel.load(Path(folder, "selection.json"))
    >>> loaded.selected_
    [0, 1]
    """
    path = Path(path)
    content = path.read_bytes()
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            reason = "is not a saved gpusel selection"
        elif document["version"] > FORMAT_VERSION:
            reason = f"has format {document['version']}, of a later gpusel: upgrade to load it"
        elif document["sha256"] != checksum(content):
            reason = "is damaged or was edited: its checksum does not match"
        else:
            return _read_fitted(document)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = f"is damaged, or is not a saved gpusel selection ({type(error).__name__}: {error})"
    raise ValueError(f"{path} {reason}.")


def _read_fitted(document: dict[str, Any]) -> Selector:
    document = upgrade_document(document, [storage.key for storage in STORED_FIELDS.values()])
    names = from_json(document["columns"])
    columns = column_index(names)
    trials = trial_index(len(document["thresholds"]))
    attributes = {
        storage.attribute: to_host(read_field(document[storage.key], storage.form, columns, trials))
        for storage in STORED_FIELDS.values()
    }

    selector = _read_unfitted(document)
    selector._set_fitted(upgrade_results(attributes))

    # In a fit, these are set as the columns of X are checked.
    selector._fitted_on_frame = document["named"]
    selector.n_features_in_ = len(names)
    if document["named"] and all(isinstance(name, str) for name in names):
        selector.feature_names_in_ = np.array(names, object)
    return selector


def _read_unfitted(saved: dict[str, Any]) -> Selector:
    """Build a selector from its class name and parameters. Only gpusel's own are ever built."""
    parameters = {name: _read_parameter(value) for name, value in saved["parameters"].items()}
    parameters = upgrade_parameters(parameters, saved.get(PARAMETERS_VERSION_KEY))
    classes: dict[str, type[Selector]] = {
        name: getattr(gpusel, name) for name in gpusel._METHODS.values()
    }
    return classes[saved["selector"]](**parameters)


def _read_parameter(saved: Any) -> Any:
    is_selector = isinstance(saved, dict) and "selector" in saved
    return _read_unfitted(saved) if is_selector else from_json(saved)
