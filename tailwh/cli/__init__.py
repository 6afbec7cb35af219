"""The command line."""

from tailwh.cli.commands import app
from tailwh.cli.running import main

__all__ = ["app", "main"]
