"""Refuses to continue a run with settings other than those that it began with."""

import difflib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from berus._errors import UsageError

_MAX_DIFF_LINES = 40


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A line for each name whose JSON value differs."""

    def shown(settings: Mapping[str, Any], name: str) -> str:
        return json.dumps(settings[name], sort_keys=True) if name in settings else "not set"

    pairs = {name: (shown(old, name), shown(new, name)) for name in {**old, **new}}
    return [f"{name}: was {was}, is now {now}" for name, (was, now) in pairs.items() if was != now]


def changed_lines(old: bytes, new: bytes) -> list[str]:
    """The start of a unified diff."""
    before, after = (text.decode(errors="replace").splitlines() for text in (old, new))
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
    return lines if len(lines) <= _MAX_DIFF_LINES else [*lines[:_MAX_DIFF_LINES], "..."]


def refusal(folder: Path, differences: Sequence[str]) -> UsageError:
    listing = "".join(f"\n  {line}" for line in differences)
    return UsageError(
        f"{folder} holds a different run:{listing}\n"
        "Choose another --out, or add --force to delete the results there and start again."
    )
