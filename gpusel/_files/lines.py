"""Reads a text file in blocks of whole lines, and refuses a line that is past the limits."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpusel._files.compression import DAMAGED_FILE_ERRORS, ENCODING_ADVICE, open_bytes
from gpusel._readers.base import MAX_COLUMNS

# A longer row is refused, so that an unclosed quote or a file without line ends cannot fill the
# memory. It is a judgement, which leaves 13 characters for each of `MAX_COLUMNS` cells.
MAX_ROW_CHARACTERS = 2**26

BYTE_ORDER_MARK = "\ufeff"
_FIRST_LINE = re.compile(r"[^\r\n]*")


def read_lines(
    path: Path, encoding: str, separators: str, sizes: Iterator[int]
) -> Iterator[tuple[int, int, bytes]]:
    """Yield blocks as UTF-8, each after the numbers of its first line and of the next block's.

    `sizes` gives about how many bytes each block has. `separators` are those that may part cells.
    A failure to read or to decode becomes a `ValueError`.
    """
    number = 1
    rest = ""
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        with open_bytes(path, "rb") as file:
            for size in sizes:
                content = file.read(max(size, len(rest)))
                text = rest + decoder.decode(content, final=not content)
                _check_first_line(text, path, separators)
                if number == 1 and "\0" in _first_line(text):  # as UTF-16 looks when read as UTF-8
                    raise ValueError(f"{path} is not {encoding} text. {ENCODING_ADVICE}")

                # A last carriage return may yet be followed by its line feed.
                end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1 if content else len(text)
                block = text[:end].encode()
                rest = text[end:]
                if block:
                    next_number = number + _count_lines(block)
                    yield number, next_number, block
                    number = next_number
                if not content:
                    return
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        row = number + len((before + b".").splitlines()) - 1
        message = f"Row {row} of {path} is not {encoding} text. {ENCODING_ADVICE}"
        raise ValueError(message) from error
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. {ENCODING_ADVICE}") from error
    except DAMAGED_FILE_ERRORS as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def _first_line(text: str) -> str:
    return _FIRST_LINE.findall(text, 0, text.find("\n") + 1 or len(text))[0]


def _check_first_line(text: str, path: Path, separators: str) -> None:
    """Refuse a line with too many characters or cells. No later line is longer than a block."""
    line = _first_line(text)
    if len(line) > MAX_ROW_CHARACTERS:
        limit = f"{MAX_ROW_CHARACTERS:,} characters"
    elif len(line) > MAX_COLUMNS and max(map(line.count, separators)) > MAX_COLUMNS:
        limit = f"{MAX_COLUMNS:,} cells"
    else:
        return
    raise ValueError(f"A line of {path} has more than {limit}, which is the limit.")


def _count_lines(block: bytes) -> int:
    """Return what ``len(block.splitlines())`` does, several times as fast."""
    characters = np.frombuffer(block, np.uint8)
    is_end = characters == ord("\n")
    if b"\r" in block:
        is_end[:-1] |= (characters[:-1] == ord("\r")) & ~is_end[1:]
    return int(np.count_nonzero(is_end[:-1])) + 1
