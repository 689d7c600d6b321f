"""The `berus` command."""

from berus.cli._main import main

__all__ = ["main"]
