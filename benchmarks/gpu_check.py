"""Checks and times gpusel on a GPU: `python -m benchmarks.gpu_check`.

Each step runs in a process of its own, so that a crash or a hang costs only that step. Its output
is shown, and the results file rewritten, line by line.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULT_MARK = "RESULT "
REHEARSAL = "GPUSEL_REHEARSAL"
SHOW_STACKS = signal.SIGUSR1
_SECONDS_TO_SHOW_STACKS = 1

# Each step with the seconds that it may take.
STAGES = {
    "kernels": {
        "environment": 40,
        "kernel_tests": 90,
        "binning": 40,
        "histograms": 30,
        "reference_cuts": 25,
        "repeatable": 25,
    },
    "fits": {"first_fit": 60, "one_fit_each": 60},
    "headline": {
        "big_tables": 60,
        "selectors": 90,
        "shap_speed": 40,
        "usual_way": 60,
        "shadow_bandwidth": 25,
        "all_pairs": 40,
        "all_triples": 50,
        "many_targets": 120,
    },
    "rest": {
        "screens": 30,
        "shortlist": 40,
        "held_table": 40,
        "minimal_set": 90,
        "evaluation": 30,
        "periods": 30,
        "conditional": 60,
        **{f"{kind}_target": 30 for kind in ("survival", "count", "ranking", "offset")},
        "column_sampling": 30,
        "complete_row": 30,
        "padded_bins": 30,
        "training_options": 30,
        "crossover": 50,
        "tall_memory": 60,
        "host_table_memory": 70,
        "repeated_fits": 30,
        "other_tests": 240,
    },
}
STEPS = {step: seconds for steps in STAGES.values() for step, seconds in steps.items()}
_KERNEL_TESTS = sorted(map(str, (ROOT / "tests" / "backend").glob("test_*kernels.py")))
TESTS = {
    "kernel_tests": _KERNEL_TESTS,
    "other_tests": [
        *(f"--ignore={file}" for file in _KERNEL_TESTS),
        "--numprocesses=auto",
        "--maxprocesses=6",
    ],
}


def command_for(step: str, scale: float, rehearse: bool) -> list[str]:
    if step in TESTS:
        options = ["-p", "benchmarks.gpu_watch", "-m", "gpu", "-q", "--tb=short", "--no-summary"]
        return [sys.executable, "-m", "pytest", *options, *TESTS[step]]
    module = "tests.doubles.rehearse" if rehearse else "benchmarks.gpu_steps"
    return [sys.executable, "-m", module, step, str(scale)]


def run_step(
    command: list[str], seconds: float, environment: dict[str, str], on_line: Callable[[str], None]
) -> str:
    """A step that runs out of time first shows where it hangs."""
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:

        def send(number: int) -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)

        started = time.perf_counter()
        timers = [
            threading.Timer(seconds, send, [SHOW_STACKS]),
            threading.Timer(seconds + _SECONDS_TO_SHOW_STACKS, send, [signal.SIGKILL]),
        ]
        try:
            for timer in timers:
                timer.start()
            for line in process.stdout or ():
                on_line(line.rstrip("\n"))
            process.wait()
        finally:
            for timer in timers:
                timer.cancel()
            send(signal.SIGKILL)
    if not process.returncode:
        return "passed"
    return "timed out" if time.perf_counter() - started >= seconds else "failed"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument(
        "--steps", nargs="+", choices=[*STAGES, *STEPS], default=list(STAGES), help="or stages"
    )
    parser.add_argument("--seconds", type=float, default=540, help="for all steps together")
    parser.add_argument("--scale", type=float, default=1, help="shrinks every table's rows")
    parser.add_argument("--rehearse", action="store_true", help="on the stand-ins, without a GPU")
    options = parser.parse_args(arguments)

    deadline = time.perf_counter() + options.seconds
    results = dict[str, dict[str, Any]]()
    environment = {REHEARSAL: "1"} if options.rehearse else {}

    def save() -> None:
        options.output.write_text(json.dumps(results, indent=1))

    def on_line(line: str) -> None:
        print(line, flush=True)
        if line.startswith(RESULT_MARK):
            result.update(json.loads(line.removeprefix(RESULT_MARK)))
        else:
            result["output"].append(line)
        save()

    for step in [step for name in options.steps for step in STAGES.get(name, [name])]:
        started = time.perf_counter()
        result: dict[str, Any] = {"status": "no time left", "output": []}
        results[step] = result
        if started < deadline:
            print(f"## {step}", flush=True)
            result["status"] = "running"
            seconds = min(STEPS[step], deadline - started)
            command = command_for(step, options.scale, options.rehearse)
            result["status"] = run_step(command, seconds, environment, on_line)
            result["seconds"] = round(time.perf_counter() - started, 1)
        save()
    for step, outcome in results.items():
        print(f"{step:20}{outcome['status']:14}{outcome.get('seconds', 0):6.1f} s")
    return int(any(outcome["status"] != "passed" for outcome in results.values()))


if __name__ == "__main__":
    sys.exit(main())
