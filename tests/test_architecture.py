import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gpusel

PACKAGE = Path(gpusel.__file__).parent

# A part may import from its own line and from the lines below it.
LAYERS = [
    ["__main__", "_cli"],
    ["compat", "_stability"],
    ["_files"],
    ["_selectors"],
    ["_display", "_distributed"],
    ["_engine", "_progress"],
    ["_results", "_checkpoint"],
    ["_importance"],
    ["_learners", "_rules"],
    ["_probes", "_row_maps", "_structure", "_splits", "_samples", "_draws"],
    ["_table"],
    ["_backend"],
    ["_stats", "_plan", "_timings", "_interrupts", "_atomic", "_types"],
]
HEIGHT = {part: -line for line, parts in enumerate(LAYERS) for part in parts}
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_imports_go_one_way_and_only_the_backend_knows_the_device():
    for path in MODULES:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for library, *inside in imports_of(path):
            if library == "gpusel" and inside and inside[0] in HEIGHT:
                assert HEIGHT[inside[0]] <= HEIGHT[part], f"{path} imports {inside[0]}"
                assert (
                    part != "_rules" or HEIGHT[inside[0]] == HEIGHT["_stats"] or inside[0] == part
                )
            assert library not in ("cupy", "cudf") or part == "_backend", path
            if library == "sklearn":
                assert not any(name.startswith("_") for name in inside), path


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from gpusel import *", {"cupy", "cudf", "cuml", "shap", "dask", "matplotlib", "duckdb"}),
        ("import gpusel._cli.main", {"numpy", "pandas", "sklearn", "xgboost", "numba"}),
    ],
)
def test_optional_and_slow_libraries_load_only_when_needed(statement, absent):
    program = f"{statement}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=PACKAGE.parent)
    assert not absent & set(loaded.split())
