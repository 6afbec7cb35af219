"""The program: every failure that a user can mend ends in a line or two."""

import io
import os
import sys
import warnings
from typing import Any

import typer

from tailwh.cli.commands import app
from tailwh.output.terminal import cause_of, notice
from tailwh.warehouse.errors import TailwhError, first_line

# Releases of typer keep this class in different places, but it is always a base of BadParameter.
_UsageError: Any = [base for base in typer.BadParameter.mro() if hasattr(base, "format_message")][
    -1
]
_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning, ResourceWarning)


def _show_warnings_briefly() -> None:
    """A library's warning may bear on the numbers, unless it is about its own future."""
    for category in _FOR_DEVELOPERS:
        warnings.simplefilter("ignore", category)
    warnings.showwarning = lambda message, *_, **__: notice(f"Warning: {message}")


def _drop_unwritten_output() -> None:
    """Without this, Python would try to write it again as it exits, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _status() -> int | None:
    try:
        status: int | None = app(standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:
        return 141
    except TailwhError as error:
        notice(f"Error: {error}")
    except OSError as error:
        notice(f"Error: {f'{error.filename}: ' if error.filename else ''}{cause_of(error)}.")
    except MemoryError as error:
        notice(f"Error: out of memory ({first_line(error)}).")
    except typer.Abort as error:  # what typer makes of an EOFError
        notice(f"Error: the input ended early ({first_line(error.__cause__ or error)}).")
    except _UsageError as error:
        notice(f"Error: {error.format_message()} See --help.")
        return 2
    else:
        return status
    return 1


def main() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with warnings.catch_warnings():
        if not sys.warnoptions:
            _show_warnings_briefly()
        status = _status()
    _drop_unwritten_output()
    sys.exit(status)
