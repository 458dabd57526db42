"""Markdown tables with `mean (std)` cells, written and read back."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

_CELL = re.compile(r"(\S+)\s*\((\S+)\)")
_METHOD_NAMES = {
    "borutapy": "BorutaPy",
    "borutapy043": "BorutaPy",
    "borutashapmodern": "borutashap-modern",
    "borutashap": "borutashap-modern",
    "powershap": "powershap",
    "borutafru": "boruta-fru",
    "gpuselboruta": "gpusel Boruta",
    "gpuselborutashap": "gpusel BorutaShap",
    "gpuselpowershap": "gpusel PowerShap",
    "gpuselshadowfdr": "gpusel ShadowFDR",
    "shadowfdr": "gpusel ShadowFDR",
    "all": "all columns",
    "allcolumns": "all columns",
    "allfeatures": "all columns",
    "default": "all columns",
}


def method_name(label: str) -> str:
    """One name for a method, however a table spells it."""
    return _METHOD_NAMES.get(re.sub(r"[^a-z0-9]", "", label.lower()), label)


def to_markdown(table: pd.DataFrame) -> str:
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy(object).tolist()]
    cells = ((str(cell).replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def mean_and_std(values: "pd.Series[Any]") -> str:
    values = values.dropna()
    if values.empty:
        return ""
    digits = 3 if values.abs().max() <= 1 and (values % 1).any() else 1
    spread = values.std() if len(values) > 1 else 0
    return f"{values.mean():.{digits}f} ({spread:.{digits}f})"


def summary(records: pd.DataFrame, keys: Sequence[str], figures: Sequence[str]) -> str:
    """One row for each value of `keys`, over all the records that share it."""
    present = [name for name in figures if name in records and records[name].notna().any()]
    grouped = records.groupby(list(keys), sort=False)[present]
    return to_markdown(grouped.agg(mean_and_std).reset_index())


def read_tables(text: str) -> pd.DataFrame:
    """All tables in `text` as one frame. A figure becomes `NAME mean` and `NAME std`."""
    records = []
    for block in re.findall(r"(?:^[ \t]*\|.*\|[ \t]*\r?$\n?)+", text, re.MULTILINE):
        header, _, *rows = (
            [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in block.splitlines()
        )
        records += [_record(header, row) for row in rows]
    return pd.DataFrame(records)


def _record(header: list[str], row: list[str]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, cell in zip(header, row, strict=True):
        figure = _CELL.fullmatch(cell.strip("*"))
        if name.lower() == "method":
            record["method"] = method_name(cell)
        elif figure and figure[1][-1].isdigit():
            record[f"{name} mean"] = float(figure[1])
            record[f"{name} std"] = float(figure[2])
        elif cell:
            record[name] = cell
    return record
