"""The manual's Python examples and the notebook run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOK = json.loads((ROOT / "docs" / "rapids.ipynb").read_text())
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
EXAMPLES["rapids.ipynb"] = [
    "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"
]


@pytest.mark.full_learner
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_selects_something(name, tmp_path, monkeypatch, request):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"client": request.getfixturevalue("client")} if name == "dask.md" else {}
    for block in EXAMPLES[name]:
        exec(compile(block, name, "exec"), names)
    assert 0 < names["X_small"].shape[1] < names["X"].shape[1]
    names.clear()


def test_the_notebook_is_valid():
    assert pytest.importorskip("nbformat").validator.isvalid(NOTEBOOK)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-").replace("'", "") for title in titles]
