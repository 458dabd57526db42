"""Replaces a file whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside `path` that takes its place once the block has succeeded."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gpusel-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
