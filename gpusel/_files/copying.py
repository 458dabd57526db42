"""Copies some columns from one file of delimited text to another, as they are written."""

from collections.abc import Hashable, Sequence
from itertools import accumulate
from pathlib import Path

from gpusel._display.output import as_text, replacing
from gpusel._files.compression import format_suffix, open_text
from gpusel._files.delimited import DelimitedText
from gpusel._files.grid import Grid
from gpusel._files.lines import BYTE_ORDER_MARK


def copy_columns(source: DelimitedText, grid: Grid, names: list[Hashable], path: Path) -> None:
    """Write the header and the rows of these columns. No cell is left to run as a formula.

    The encoding, each cell's spelling and quotes, and each line's end stay as they are. Only the
    suffix .tsv changes the separator.
    """
    separator = source.separator
    if format_suffix(path) == ".tsv":
        separator = "\t"
    elif format_suffix(path) == ".csv" and format_suffix(source.path) == ".tsv":
        separator = ","
    keeps_spelling = separator == source.separator and separator != " "
    position_of: dict[Hashable, int] = {name: position for position, name in enumerate(grid.names)}
    positions = [position_of[name] for name in names]
    with open_text(source.path, "rb", source.encoding, errors="replace") as text:
        has_byte_order_mark = text.read(1) == BYTE_ORDER_MARK

    with replacing(path) as draft, open_text(draft, "wb", source.encoding) as output:
        output.write(BYTE_ORDER_MARK if has_byte_order_mark else "")
        for number, cells, row_text in source.rows():
            if number < grid.header.first_row:
                continue
            if len(cells) != grid.width and "".join(cells).strip():
                grid.note_ragged_row(number, len(cells), "".join(cells[grid.width :]))
            line = row_text.rstrip("\r\n")
            if cells:
                pieces = line.split(separator) if keeps_spelling else None
                output.write(_cut_line(cells, pieces, positions, separator))
            output.write(row_text[len(line) :])


def _cut_line(
    cells: list[str], pieces: list[str] | None, positions: list[int], separator: str
) -> str:
    """Return a line of the cells at `positions`. Those that a short row lacks are empty.

    `pieces` are the old line, cut at every separator, if cells may be copied from it.
    """
    starts: Sequence[int] = range(len(cells) + 1)
    if pieces and len(pieces) > len(cells):  # A quoted cell that holds separators has several.
        starts = [0, *accumulate([1 + cell.count(separator) for cell in cells])]

    kept = []
    for position in positions:
        if position >= len(cells):
            kept.append("")
            continue
        escaped = as_text(cells[position])
        if pieces and escaped is cells[position]:
            kept.append(separator.join(pieces[starts[position] : starts[position + 1]]))
        else:
            kept.append(_quoted(escaped, separator))
    # A row of one empty cell is quoted, or it would read as an empty line.
    return separator.join(kept) or '""'


def _quoted(cell: str, separator: str) -> str:
    """Return the cell, in quotes if it needs them."""
    if any(special in cell for special in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    if not cell and separator == " ":  # a run of spaces is one separator, and would hide the cell
        return '""'
    return cell
