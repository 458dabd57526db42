"""Runs a command, and turns its warnings and errors into single lines.

Nothing heavy is imported until a command runs, so that `--help` is quick.
"""

import io
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from gpusel._cli.flags import with_flags
from gpusel._cli.parser import build_parser

_EXIT_SUCCESS = 0
_EXIT_ERROR = 2  # as argparse gives for a wrong flag
_EXIT_INTERRUPTED = 130  # as a shell gives after Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or in `sys.argv`, and return the exit status."""
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not cost a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            import_module(f"gpusel._cli.{options.command}").run(options)
    except (ValueError, TypeError, OSError, ImportError, RuntimeError, MemoryError) as error:
        message = f"Out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        print(f"gpusel: error: {with_flags(message)}", file=sys.stderr)
        return _EXIT_ERROR
    except KeyboardInterrupt:
        print("gpusel: interrupted", file=sys.stderr)
        return _EXIT_INTERRUPTED
    return _EXIT_SUCCESS


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"gpusel: warning: {with_flags(str(message))}", file=sys.stderr)
