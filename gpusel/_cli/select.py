"""`gpusel select`: fits a selector on a file, and prints and writes what it finds."""

import sys
from argparse import Namespace
from collections.abc import Hashable
from typing import Any

import gpusel
from gpusel import _METHODS as METHODS
from gpusel._cli.load import Inputs, load_inputs, open_file
from gpusel._cli.results import Outputs
from gpusel._files.names import find_columns
from gpusel._files.write import check_destinations, check_table_suffix, write_columns, write_table
from gpusel._readers.sources import name_of
from gpusel._selectors import params
from gpusel._user_table import reader_of
from gpusel._warnings import recording_warnings


def run(options: Namespace) -> None:
    if options.event and options.task == "auto":
        options.task = "survival"
    _check_output_paths(options)
    _check_method_flags(options)
    _check_task_flags(options)

    with recording_warnings() as file_warnings:
        file = open_file(options, options.target, "--target")
        inputs = load_inputs(options, file)

    selector = _build_selector(options, reader_of(inputs.X).names)
    selector.fit(inputs.X, inputs.target(), checkpoint=options.checkpoint, **inputs.row_arguments())
    outputs = Outputs(selector, name_of(options.file) or "", file.spellings, file_warnings)
    print(outputs.run_line(), file=sys.stderr)

    # Even without --seed, the saved selection and any refits keep the seed that this fit drew.
    selector.set_params(random_state=selector.seed_)
    if options.save:
        selector.save(options.save)
    _assess(options, selector, inputs, outputs)

    print(outputs.as_json() if options.json else outputs.as_text())
    if options.json and (caveat := outputs.no_rate_line()):  # The text holds it already.
        print(caveat, file=sys.stderr)
    if options.output:
        write_table(outputs.as_table(), options.output)
    if options.subset:
        with recording_warnings(file_warnings):  # a second pass must not repeat them
            write_columns(file, _subset_names(selector, inputs), options.subset)
    if options.report:
        outputs.write_report(options.report)


def _check_output_paths(options: Namespace) -> None:
    tables = [path for path in (options.output, options.subset) if path]
    others = [path for path in (options.report, options.checkpoint, options.save) if path]
    check_destinations(tables + others, options.file)
    for path in tables:
        check_table_suffix(path)


def _check_method_flags(options: Namespace) -> None:
    """Refuse a value that is out of range, or a flag that the chosen method does not take."""
    method = options.method
    params.check_count("--repeats", options.repeats, None, least=2)
    params.check_order("--max-order", options.max_order, None)
    if options.n_features is not None and method != "minimal":
        raise ValueError("--n-features needs --method minimal. The others take --max-features.")
    if options.tolerance is not None and method != "minimal":
        raise ValueError("--tolerance needs --method minimal.")
    if options.given and method not in ("conditional", "minimal"):
        raise ValueError("--given needs --method conditional or minimal. The others take --keep.")

    # With --given, a minimal set's screen is the conditional test.
    is_conditional = method == "conditional" or bool(options.given)
    named = f"--method {method}" + (
        " with --given" if method == "minimal" and options.given else ""
    )
    if is_conditional and (options.trials is not None or options.no_screens):
        raise ValueError(f"{named} takes neither --trials nor --no-screens.")
    if options.max_order not in (None, 1) and (is_conditional or options.no_screens):
        raise ValueError(
            "--max-order above 1 goes with neither --no-screens nor --method conditional, "
            "nor with --given."
        )

    if is_conditional or method == "shadow-fdr":
        if options.alpha is not None:
            raise ValueError(f"{named} takes --fdr, not --alpha.")
        params.check_range("--fdr", options.fdr, 0, 1, None)
    else:
        if options.fdr is not None:
            raise ValueError(f"--method {method} takes --alpha, not --fdr.")
        params.check_range("--alpha", options.alpha, 0, 1, None)


def _check_task_flags(options: Namespace) -> None:
    if (options.task == "survival") != bool(options.event):
        raise ValueError("--task survival and --event go together, with the time as --target.")
    if options.task == "ranking" and options.group is None:
        raise ValueError("--task ranking needs --group: the query of each row.")


def _build_selector(options: Namespace, candidates: list[Hashable]) -> Any:
    """Return the selector that the flags describe. `candidates` names the columns to test."""
    screens = False if options.no_screens else "auto"
    method_arguments = _method_arguments(options, candidates, screens)
    kept = find_columns(options.keep, candidates, "--keep")
    if options.method == "minimal":
        kept = list(dict.fromkeys([*find_columns(options.given, candidates, "--given"), *kept]))
    selector_class = getattr(gpusel, METHODS[options.method])
    return selector_class(
        task=options.task,
        time_ordered=options.time_ordered,
        screens=screens,
        max_order=options.max_order or "auto",
        keep=kept or None,
        blocks=_parse_blocks(options.block, candidates) or None,
        max_features=options.max_features,
        device=options.device,
        random_state=options.seed,
        client=options.scheduler,
        **method_arguments,
    )


def _method_arguments(
    options: Namespace, candidates: list[Hashable], screens: Any
) -> dict[str, Any]:
    """Return the arguments that only some selectors take. A flag not passed leaves the default."""
    test_flags = {"n_trials": options.trials, "alpha": options.alpha, "fdr": options.fdr}
    arguments = {name: value for name, value in test_flags.items() if value is not None}
    if options.given:
        arguments["given"] = find_columns(options.given, candidates, "--given")

    if options.method == "minimal":  # here those flags belong to the screen
        screen: Any = "auto"
        if options.given:
            screen = gpusel.ConditionalFDR(**arguments)
        elif arguments:
            screen = gpusel.BorutaShap(screens=screens, **arguments)
        arguments = {"screen": screen, "n_features": options.n_features}
        if options.tolerance is not None:
            arguments["tolerance"] = options.tolerance
    return arguments


def _parse_blocks(entries: list[str], candidates: list[Hashable]) -> dict[str, list[Hashable]]:
    """Return the columns of each entry NAME=COLUMN,COLUMN. A repeated name adds to its block."""
    blocks: dict[str, list[Hashable]] = {}
    for entry in entries:
        name, _, columns = entry.partition("=")
        if not (name and columns):
            raise ValueError(f"--block takes NAME=COLUMN,COLUMN, not {entry!r}.")
        blocks.setdefault(name, []).extend(find_columns([columns], candidates, "--block"))
    return blocks


def _assess(options: Namespace, selector: Any, inputs: Inputs, outputs: Outputs) -> None:
    """Run the refits that --evaluate and --repeats ask for, and add what they show to `outputs`."""
    y = inputs.target()
    row_arguments = inputs.row_arguments()
    if options.evaluate:
        outputs.add_evaluation(gpusel.evaluate(selector, inputs.X, y, **row_arguments))
    if options.repeats:
        stability = gpusel.stability(selector, inputs.X, y, options.repeats, **row_arguments)
        outputs.add_stability(stability, options.repeats)


def _subset_names(selector: Any, inputs: Inputs) -> list[Hashable]:
    """Return the selected columns and those that were not tested, such as the target."""
    left_out = {*selector.rejected_, *selector.tentative_}
    return [name for name in inputs.names if name not in left_out]
