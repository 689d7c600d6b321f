"""Reads a TOML file of options."""

import sys
from pathlib import Path
from typing import Any

from berus._errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES = 64 * 1024


def read_config_file(path: str) -> dict[str, Any]:
    """The file's top-level keys, with underscores in place of hyphens."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{path} is over {_MAX_BYTES // 1024} KiB, the limit for --config.")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.") from None
    return {key.replace("-", "_"): value for key, value in values.items()}
