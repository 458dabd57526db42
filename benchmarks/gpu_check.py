"""Checks and times gpusel on a GPU: `python -m benchmarks.gpu_check`.

Each step runs in a process of its own, so that a crash or a hang costs only that step, and the
results file is rewritten after every one.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RESULT_MARK = "RESULT "
REHEARSAL = "GPUSEL_REHEARSAL"

# Most telling first, each with the seconds it may take.
STEPS = {
    "environment": 40,
    "reference_cuts": 20,
    "repeatable_training": 20,
    "gpu_tests": 150,
    "shap_speed": 40,
    "shadow_bandwidth": 20,
    "selectors": 90,
    "usual_way": 50,
    "crossover": 50,
    "tall_memory": 60,
    "host_table_memory": 70,
    "repeated_fits": 30,
    "training_options": 30,
}


def command_for(step: str, scale: float) -> list[str]:
    if step == "gpu_tests":
        return [
            sys.executable,
            "-m",
            "pytest",
            "-m",
            "gpu",
            "-q",
            "--tb=short",
            "-rf",
            "-W",
            "ignore",
        ]
    return [sys.executable, "-m", "benchmarks.gpu_steps", step, str(scale)]


def run_step(command: list[str], seconds: float) -> dict[str, Any]:
    """Run a step, and keep the figures that it printed even if it then failed."""
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
            status = "failed" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            process.kill()
            (output, _), status = process.communicate(), "timed out"
    lines = output.splitlines()
    result: dict[str, Any] = {"status": status, "seconds": round(time.perf_counter() - started, 1)}
    for line in lines:
        if line.startswith(RESULT_MARK):
            result |= json.loads(line.removeprefix(RESULT_MARK))
    rest = [line for line in lines if not line.startswith(RESULT_MARK)]
    return result | {"output": rest[-1:] if status == "passed" else rest[-80:]}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seconds", type=float, default=465, help="for all steps together")
    parser.add_argument("--scale", type=float, default=1, help="shrinks every table's rows")
    options = parser.parse_args(arguments)

    deadline, results = time.perf_counter() + options.seconds, {}
    for step in options.steps:
        left = deadline - time.perf_counter()
        result: dict[str, Any] = {"status": "no time left"}
        if left > 0:
            result = run_step(command_for(step, options.scale), min(STEPS[step], left))
        if (
            step == "gpu_tests"
            and result["status"] == "passed"
            and " passed" not in result["output"][0]
        ):
            result["status"] = "skipped"
        results[step] = result
        options.output.write_text(json.dumps(results, indent=1))
        print(step, json.dumps(result, indent=1), flush=True)
    return int(any(result["status"] != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
