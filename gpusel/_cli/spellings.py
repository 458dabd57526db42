"""Gives a result the file's own words, such as Yes and No, where the reader made booleans."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from gpusel._run.result import Result


def with_spellings(result: Result, spellings: Mapping[Any, dict[bool, str]]) -> Result:
    """Return `result` with the words that `spellings` has for False and True in each column."""

    def spelled(label: Any, column: Hashable) -> Any:
        words = {str(value): word for value, word in spellings.get(column, {}).items()}
        return words.get(str(label), label)

    def output_name(name: str) -> str:
        start, equals, label = name.rpartition(" = ")
        return f"{start}{equals}{spelled(label, target)}"

    effects = result.effects
    pairs = result.pair_effects
    assert effects is not None
    assert pairs is not None
    target = None if isinstance(result.target_name, list) else result.target_name

    effects = effects.copy()
    columns = [result.names[position] for position in effects["position"]]
    effects.loc[:, "label"] = list(map(spelled, effects["label"], columns))

    pairs = pairs.assign(output_name=pairs["output_name"].map(output_name).astype(object))
    for side in ("first", "second"):
        for row, position in pairs[side].items():
            labels = pairs.at[row, f"{side}_labels"]
            column = result.names[position]
            pairs.at[row, f"{side}_labels"] = [spelled(label, column) for label in labels]

    return replace(
        result,
        effects=effects,
        pair_effects=pairs,
        output_names=list(map(output_name, result.output_names or [])),
        output_labels=[spelled(label, target) for label in result.output_labels or []],
    )
