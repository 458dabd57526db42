"""A result in a few lines, for a terminal or a notebook."""

import html

import numpy as np
from scipy import stats

from gpusel._display.prose import ECHO, category_of, printable
from gpusel._run.result import Comparison, Result, spare_duplicates

_MOST_NAMES = 20
_WHY_IT_STOPPED = {
    "decided": "every column was decided",
    "undecidable": "no tentative column was likely to be confirmed",
    "n_trials": "it reached n_trials",
    "max_trials": "it reached max_trials, short of the required power",
    "max_rounds": "it reached max_rounds",
    "max_duration": "it reached max_duration",
}
_FOR_UNDECIDED = {
    "undecidable": "bring more rows, as more trials would hardly help",
    "max_duration": "allow more time (a checkpoint continues a run)",
    "n_trials": "allow more trials (a checkpoint continues a run)",
}


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self)}</pre>'


def run_line(result: Result) -> str:
    explainer = f", {result.explainer} SHAP" if result.explainer else ""
    device, n_workers = result.device, result.n_workers
    where = f"{n_workers} Dask workers ({device})" if n_workers else device
    return (
        f"{result.method} ({result.task}{explainer}) ran {len(result.history)} trials on "
        f"{where} in {result.duration:.1f} s, and stopped as "
        f"{_WHY_IT_STOPPED[result.stop_reason]}."
    )


def counts_line(result: Result) -> str:
    decisions = result.results["decision"]
    return ", ".join(
        f"{(decisions == name).sum()} {name}" for name in ("selected", "tentative", "rejected")
    )


def advice(result: Result) -> list[str]:
    """What to do about duplicates, undecided columns or an empty selection."""
    counts, lines = result.results["decision"].value_counts(), []
    if n_spare := spare_duplicates(result.results).sum():
        lines.append(
            f"{n_spare} selected column(s) nearly duplicate another. subset(X, duplicates=False) "
            "or apply --no-duplicates keeps one of each group; MinimalSet finds how few will do."
        )
    if "tentative" in counts:
        step = _FOR_UNDECIDED.get(result.stop_reason, "allow more trials")
        lines.append(
            f"{counts['tentative']} column(s) are undecided (tentative), and left out. To settle "
            f"them, {step}; subset(X, tentative=True) or apply --tentative includes them."
        )
    elif "selected" not in counts:
        other = result.wording.if_nothing
        lines.append(
            f"Nothing was selected. Check the target and the task, bring more rows, or try {other}."
        )
    return lines


def summarise(result: Result) -> Summary:
    lines, ranked = [run_line(result), f"{counts_line(result)}."], result.ranked
    kept = ranked[ranked["decision"] != "rejected"]
    categories = [category_of(row) for row in kept.to_dict("records")]
    titles = {
        "selected": "Selected, and relied on by the model" if ECHO in categories else "Selected",
        ECHO: "Selected by a screen, though the model does without them",
        "tentative": "Tentative",
    }
    for category, title in titles.items():
        names = kept.index[[each == category for each in categories]]
        if len(names):
            more = f", and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            listed = ", ".join(printable(name, 60) for name in names[:_MOST_NAMES])
            lines.append(f"{title}, best first: {listed}{more}")
    return Summary("\n".join(lines + path_lines(result) + advice(result)))


def path_lines(result: Result) -> list[str]:
    path, size = result.path, (result.results["decision"] == "selected").sum()
    if path is None or size not in path.index:
        return []
    scores, best = path["score"], path["score"].idxmax()
    return [
        f"Cross-validated {result.score_name}: {scores[size]:.4g} with these {size} column(s), and "
        f"at best {scores[best]:.4g}, with {best} of the {path.index[0]} candidates. These scores "
        "guided the choice, so they are optimistic; evaluate gives an honest one."
    ]


def summarise_comparison(comparison: Comparison) -> Summary:
    folds, gap, error = comparison.folds, comparison.difference, comparison.difference_se
    low, high = folds["n_selected"].min(), folds["n_selected"].max()
    common = set.intersection(*map(set, folds["selected"]))
    # Folds share their training rows, so a t-test on them is a guide and no more.
    is_clear = abs(gap) > stats.t.ppf(0.975, folds["difference"].count() - 1) * error
    if np.isnan(error):
        verdict = "One fold cannot tell whether that is chance."
    elif is_clear:
        verdict = f"The selected columns predict {'better' if gap > 0 else 'worse'} than all."
    else:
        verdict = "That is within chance: no cost or gain shows."
    lines = [
        f"On rows that the selection never saw, {comparison.score_name} is "
        f"{comparison.score_selected:.4g} with the selected columns, and "
        f"{comparison.score_all:.4g} with all {comparison.n_columns}.",
        f"The difference is {gap:+.2g}, with a standard error of {error:.2g}. {verdict}",
        f"The {len(folds)} fold(s) selected {low if low == high else f'{low} to {high}'} "
        f"column(s), and {len(common)} in common.",
    ]
    return Summary("\n".join(lines))


def listing(result: Result) -> str:
    """The counts, then every selected and tentative column, best first."""
    shown = result.ranked.query("decision != 'rejected'")
    repeated = "frequency" in shown
    lines = [counts_line(result)]
    if len(shown):
        lines += ["", f"rank  decision   importance  found by     {'frequency  ' * repeated}column"]
    for name, row in shown.iterrows():
        frequency = f"{row['frequency']:9.0%}  " if repeated else ""
        leader = row["duplicate_of"]
        copy = (
            "" if leader is None or leader == name else f"  (near-duplicate of {printable(leader)})"
        )
        figures = f"{row['rank']:4}  {row['decision']:9}  {row['importance']:10.4g}"
        figures += f"  {row['found_by']:11}"
        lines.append(f"{figures}  {frequency}{printable(name)}{copy}")
    return "\n".join(lines + [f"\n{line}" for line in path_lines(result) + advice(result)])
