"""The `berus` command."""

from berus.cli.dispatch import main

__all__ = ["main"]
