import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import gpusel

PACKAGE = Path(gpusel.__file__).parent

# A part may import from itself and from the lines below its own.
LAYERS = [
    ["__main__"],
    ["_cli"],
    ["_files", "compat", "_assess", "_each"],
    ["_selectors"],
    ["_display", "_distributed"],
    ["_run"],
    ["_user_table", "_describe", "_methods", "_repairs"],
    ["_measures"],
    ["_migrations", "_screens"],
    ["_trial"],
    ["_probes"],
    ["_models"],
    ["_target", "_table"],  # Side by side, so the table cannot know a target.
    ["_readers"],
    ["_backend"],
    ["_log", "_findings"],
    ["_stats", "_plan", "_view", "_warnings"],
    ["_types", "_words"],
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
        assert part in HEIGHT, f"{path} belongs to no layer"
        for library, *inside in imports_of(path):
            if library == "gpusel" and inside and inside[0] in HEIGHT.keys() - {part}:
                assert HEIGHT[inside[0]] < HEIGHT[part], f"{path} imports {inside[0]}"
            assert library not in ("cupy", "cudf") or part == "_backend", path
            assert library != "numba" or path.name == "host.py", path
            if library == "sklearn":
                assert not any(name.startswith("_") for name in inside), path


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    paths = {path.relative_to(PACKAGE.parent).with_suffix("").parts: path for path in MODULES}
    imported = {
        module: {each for name in imports_of(path) for each in (tuple(name), tuple(name[:-1]))}
        & paths.keys()
        for module, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(imported).static_order())) == len(paths)
    assert all(imported[module] for module in paths if module[1:] == ("_run", "pipeline"))


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        (
            "from gpusel import *",
            {"cupy", "cudf", "cuml", "shap", "dask", "matplotlib", "python_calamine"},
        ),
        ("import gpusel._cli.main", {"numpy", "pandas", "sklearn", "xgboost", "numba"}),
    ],
)
def test_optional_and_slow_libraries_load_only_when_needed(statement, absent):
    program = f"{statement}\nimport sys\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=PACKAGE.parent)
    assert not absent & set(loaded.split())
