"""The quality benchmark's grid of bar charts."""

import pandas as pd
from matplotlib.figure import Figure

_OWN = "#0072b2"
_PEER = "#e69f00"
_BASELINE = "#999999"


def _colour_of(method: str) -> str:
    if method.startswith("gpusel"):
        return _OWN
    return _BASELINE if method == "all columns" else _PEER


def draw_scores(table: pd.DataFrame) -> Figure:
    """One panel for each data set and evaluation set, with bars of one standard deviation."""
    table = table.dropna(subset="evaluated on")
    data_sets = table["data"].unique()
    parts = table["evaluated on"].unique()
    figure = Figure(figsize=(5.5 * len(parts), 2.3 * len(data_sets)), layout="constrained")
    grid = figure.subplots(len(data_sets), len(parts), squeeze=False, sharex="row", sharey="row")
    for panels, data in zip(grid, data_sets, strict=True):
        for panel, part in zip(panels, parts, strict=True):
            shown = table[(table["data"] == data) & (table["evaluated on"] == part)][::-1].dropna(
                axis=1, how="all"
            )
            score = "AUC" if "AUC mean" in shown else "R2"
            colours = [_colour_of(name) for name in shown["method"]]
            bars = panel.barh(
                shown["method"], shown[f"{score} mean"], xerr=shown[f"{score} std"], color=colours
            )
            panel.bar_label(bars, fmt="%.3f", padding=3, fontsize=8)
            panel.set(title=f"{data}: {score}, {part}")
            panel.margins(x=0.12)
            panel.spines[["top", "right"]].set_visible(False)
    return figure
