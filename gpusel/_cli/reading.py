"""Applies the reading flags to a table."""

from argparse import Namespace
from collections.abc import Hashable

import pandas as pd

from gpusel._files.names import find_columns
from gpusel._files.read import is_typed
from gpusel._files.values import Conventions, typed_frame


def with_types(
    table: pd.DataFrame, options: Namespace, in_file: list[Hashable], as_text: list[Hashable]
) -> pd.DataFrame:
    levels = find_columns(options.categorical, in_file, "--categorical")
    if is_typed(options.file):
        return table.astype({name: "category" for name in levels if name in table})
    marks = options.decimal, options.date_order, tuple(options.missing)
    return typed_frame(table, Conventions(*marks, (*levels, *as_text)))
