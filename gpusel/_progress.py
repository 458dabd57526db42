"""The progress bar."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(wanted: bool | None, title: str) -> Any:
    """A bar on standard error. Unless told, it shows only in a terminal or a notebook."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(desc=title, unit=" trials", disable=not wanted, leave=False)
