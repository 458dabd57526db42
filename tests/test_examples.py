"""The examples of the manual, the notebook and the docstrings run, and links lead somewhere."""

import doctest
import inspect
import json
import re
from pathlib import Path

import pytest

import gpusel
import gpusel.compat

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
NOTEBOOK = json.loads((ROOT / "docs" / "rapids.ipynb").read_text())
PYTHON_BLOCKS = {
    name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    for name, page in PAGES.items()
}
EXAMPLES = {name: blocks for name, blocks in PYTHON_BLOCKS.items() if blocks}
EXAMPLES["rapids.ipynb"] = [
    "".join(cell["source"]) for cell in NOTEBOOK["cells"] if cell["cell_type"] == "code"
]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gpusel, gpusel.compat)
    for name in module.__all__
}


@pytest.mark.full_learner
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_selects_something(name, tmp_path, monkeypatch, request):
    pytest.importorskip("matplotlib").use("agg")
    monkeypatch.chdir(tmp_path)
    names = {"client": request.getfixturevalue("client")} if name == "docs/guides/dask.md" else {}
    for block in EXAMPLES[name]:
        exec(compile(block, name, "exec"), names)
    assert 0 < names["X_small"].shape[1] < names["X"].shape[1]
    names.clear()


@pytest.mark.full_learner
def test_the_readmes_example_prints_what_it_shows(capsys):
    (block,) = EXAMPLES["README.md"]
    (shown,) = re.findall(r"```text\n(.*?)```", PAGES["README.md"].read_text(), re.DOTALL)
    exec(block, {})
    assert capsys.readouterr().out.split() == shown.split()


@pytest.mark.full_learner
@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_examples_that_print_what_they_show(name, tmp_path, monkeypatch):
    # `inspect.getdoc` would let a class pass with its parent's docstring.
    docstring = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    _, heading, section = docstring.partition("\nExamples\n--------\n")
    assert heading, f"{name} has no Examples section"
    examples = doctest.DocTestParser().get_doctest(section, {}, name, None, None)

    monkeypatch.chdir(tmp_path)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert outcome.attempted > 0, f"{name} has no example that runs"
    assert outcome.failed == 0, "".join(report)


def test_each_public_name_is_in_the_reference():
    """The site's strict build checks the rest, such as that every page is in the navigation."""
    text = "".join(page.read_text() for page in PAGES.values())
    assert sorted(re.findall(r"^\.\. auto\w+:: (.*)", text, re.MULTILINE)) == sorted(PUBLIC)
    overview = PAGES["docs/api.md"].read_text()
    assert [name for name in PUBLIC if f"`{name.removeprefix('gpusel.')}`" not in overview] == []


def test_the_notebook_is_valid():
    assert pytest.importorskip("nbformat").validator.isvalid(NOTEBOOK)


@pytest.mark.parametrize("page", PAGES.values(), ids=list(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert anchor in anchors
