"""Imports what an extra installs, or says how to install it."""

import importlib
from typing import Any

from berus.errors import UsageError


def require(module: str, extra: str, advice: str = "") -> Any:
    """The module, which the extra called `extra` brings."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        advice = advice or f'In your clone of berus, run: pip install ".[{extra}]"'
        raise UsageError(f"This environment needs {package}, which is missing. {advice}") from None
