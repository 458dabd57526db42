"""Writes a fitted selector as a JSON document. docs/reference/stored-files.md gives the format."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gpusel import __version__
from gpusel._display.output import replacing
from gpusel._migrations.selections import PARAMETERS_VERSION, PARAMETERS_VERSION_KEY
from gpusel._run.result import STORED_FIELDS, Result
from gpusel._selectors.forms import write_field
from gpusel._selectors.plain import to_json, to_json_or_text

FORMAT = "gpusel-selection"
FORMAT_VERSION = 1


def write_selection(selector: Any, result: Result, path: Path) -> None:
    """Write a selector and its result. A file at `path` is replaced once the new one is whole."""
    # These come first, so that a column name that cannot be saved is refused as such.
    result_fields = _write_result(result)
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "gpusel": __version__,
        **_write_class_and_parameters(selector),
        "selected": to_json(selector.selected_),
        "named": selector._fitted_on_frame,
        **result_fields,
    }
    document["sha256"] = checksum(json.dumps(document))

    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    with replacing(path) as draft:
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def checksum(text: str | bytes) -> str:
    """Return the digest of a document's content alone, so that another tool may lay it out anew."""
    document = json.loads(text, parse_int=float)
    document.pop("sha256", None)
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _write_result(result: Result) -> dict[str, Any]:
    saved = {}
    for name, storage in STORED_FIELDS.items():
        value = getattr(result, name)
        if value is not None or storage.always_a_key:
            saved[storage.key] = write_field(value, storage)
    return saved


def _write_class_and_parameters(selector: Any) -> dict[str, Any]:
    """Describe a selector. A subclass is saved as the class of gpusel's that it comes from."""
    public_class = next(base for base in type(selector).__mro__ if base.__module__ == "gpusel")
    parameters = {
        name: _write_parameter(getattr(selector, name))
        for name in public_class()._defaults()
        if name != "client"
    }
    return {
        "selector": public_class.__name__,
        "parameters": parameters,
        PARAMETERS_VERSION_KEY: PARAMETERS_VERSION,
    }


def _write_parameter(value: Any) -> Any:
    is_selector = hasattr(value, "_method")  # Such as the screen of a MinimalSet.
    return _write_class_and_parameters(value) if is_selector else to_json_or_text(value)
