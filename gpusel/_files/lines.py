"""Reads a text file in whole lines, and refuses one that is past the limits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from gpusel._files.compression import DAMAGED_FILE_ERRORS, ENCODING_ADVICE, open_text
from gpusel._readers.base import MAX_COLUMNS

# A longer line or cell is refused, so that an unclosed quote or a file without line ends cannot
# fill the memory. It is a judgement, which leaves 13 characters for each of `MAX_COLUMNS` cells.
MAX_CHARACTERS = 2**26

BYTE_ORDER_MARK = "\ufeff"


class Lines:
    """An open text file. `number` is that of the line that will be read next, from 1."""

    def __init__(self, file: TextIO, path: Path, separators: str) -> None:
        self._file = file
        self._path = path
        self._separators = separators
        self.number = 1

    def one_by_one(self, n_ahead: int = 0) -> Iterator[str]:
        """Yield the remaining lines. Reading some characters ahead is quicker."""
        while content := self.read(n_ahead):
            yield from lines_in(content)

    def read(self, n_characters: int = 0) -> bytes:
        """Return so many characters and the rest of their last line as UTF-8, or else one line."""
        text = self._file.read(n_characters) + self._checked_line()
        # UTF-16 that is read as UTF-8 shows null characters in its first line.
        if self.number == 1 and re.match("[^\r\n\0]*+\0", text):
            raise UnicodeError
        if BYTE_ORDER_MARK in text:  # Files that were joined have one at each start.
            text = re.sub(f"(?<![^\r\n]){BYTE_ORDER_MARK}", "", text)
        try:
            content = text.encode()
        except UnicodeEncodeError as error:  # at a surrogate, which stands for an undecoded byte
            row = self.number + _count_lines(text[: error.start].encode() + b".") - 1
            problem = f"Row {row} of {self._path} is not {self._file.encoding} text."
            raise ValueError(f"{problem} {ENCODING_ADVICE}") from None
        self.number += _count_lines(content) if n_characters else 1
        return content

    def _checked_line(self) -> str:
        line = self._file.readline(MAX_CHARACTERS + 1)
        if len(line) > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS:,} characters"
        elif len(line) > MAX_COLUMNS and max(map(line.count, self._separators)) > MAX_COLUMNS:
            limit = f"{MAX_COLUMNS:,} cells"
        else:
            return line
        raise ValueError(f"A line of {self._path} has more than {limit}, which is the limit.")


@contextmanager
def open_lines(path: Path, encoding: str, separators: str) -> Iterator[Lines]:
    """Open a file whose cells may be parted by `separators`. Any failure is a `ValueError`."""
    try:
        with open_text(path, "rb", encoding, errors="surrogateescape") as file:
            yield Lines(file, path, separators)
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text. {ENCODING_ADVICE}") from error
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. {ENCODING_ADVICE}") from error
    except DAMAGED_FILE_ERRORS as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def lines_in(content: bytes) -> Iterator[str]:
    """Return the lines of UTF-8 text, with their ends. Unlike in `str`, only CR and LF end one."""
    return map(bytes.decode, content.splitlines(keepends=True))


def _count_lines(content: bytes) -> int:
    """Return what ``len(content.splitlines())`` does, several times as fast."""
    characters = np.frombuffer(content, np.uint8)
    is_end = characters == ord("\n")
    if b"\r" in content:
        is_end[:-1] |= (characters[:-1] == ord("\r")) & ~is_end[1:]
    return int(np.count_nonzero(is_end[:-1])) + bool(content)
