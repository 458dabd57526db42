"""A table is written whole or not at all, and none of its text runs as a formula."""

import pandas as pd
import pytest

pytest.importorskip("python_calamine")

from gpusel._files.write import write_table


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_text_is_never_written_as_a_formula(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    table = pd.DataFrame({"=head": ["=1+1", "@x"], "n": [-1, 2], "c": pd.Categorical(["+a", "b"])})
    write_table(table, path)
    if suffix == "csv":
        assert path.read_text().split() == ["'=head,n,c", "'=1+1,-1,'+a", "'@x,2,b"]
    else:
        assert pd.read_excel(path, engine="calamine")["=head"].tolist() == ["=1+1", "@x"]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_, draft, **__):
        draft.write("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
