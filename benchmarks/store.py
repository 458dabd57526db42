"""Keeps each finished measurement in a file, so that a benchmark can be stopped and resumed."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd


class Store:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path

    def records(self) -> list[dict[str, Any]]:
        """Whole lines only: a kill may have cut one short."""
        lines = self._path.read_text().splitlines()
        return [json.loads(line) for line in lines if line.endswith("}")]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.records())

    def once(self, key: dict[str, Any], measure: Callable[[], dict[str, Any]]) -> None:
        """Measure and append, unless a record has this key already."""
        if any(key.items() <= record.items() for record in self.records()):
            return
        line = json.dumps(key | measure())
        with self._path.open("a") as file:
            file.write(f"\n{line}")
        print(line, flush=True)
