"""A fitted selector as text for a terminal."""

from typing import Any


def printable(name: object) -> str:
    """Control characters in a name must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(name))


def run_summary(selector: Any) -> str:
    explainer = f", {selector.explainer_} SHAP" if selector.explainer_ else ""
    return (
        f"{type(selector).__name__} ({selector.task_}{explainer}) on {selector.device_}: "
        f"{selector.n_trials_} trials in {sum(selector.timings_.values()):.1f} s, "
        f"stop reason: {selector.stop_reason_}"
    )


def selection_text(selector: Any) -> str:
    """The counts, then the selected and tentative columns, best first."""
    results = selector.results_.sort_values("rank")
    shown = results[results["decision"] != "rejected"]
    lines = [
        f"{len(selector.selected_)} selected, {len(selector.tentative_)} tentative, "
        f"{len(selector.rejected_)} rejected"
    ]
    if len(shown):
        lines += ["", "rank  decision   importance  column"]
    for name, row in shown.iterrows():
        lines.append(
            f"{row['rank']:4}  {row['decision']:9}  {row['importance']:10.4g}  {printable(name)}"
        )
    return "\n".join(lines)
