"""The command line."""

from tailwh.cli.commands import app, main

__all__ = ["app", "main"]
