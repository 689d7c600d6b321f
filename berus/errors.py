"""The error for a user's mistake, and the wording that points to the way out."""

import difflib
from collections.abc import Iterable

__all__ = ["UsageError"]


class UsageError(ValueError):
    """A mistake in what was asked for. The command line prints it and exits with status 2."""


class Mismatch(ValueError):
    """A value that does not fit. Each enclosing level adds its part to the front of `path`."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path

    def within(self, name: str) -> "Mismatch":
        return Mismatch(self.problem, name + self.path)

    def __str__(self) -> str:
        return f"{self.path or 'The value'} {self.problem}"


class Unsupported(Exception):
    """A graph holds something that only TensorFlow can run."""


def unknown(kind: str, given: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`. It offers the nearest one."""
    names = list(choices)
    message = f"Unknown {kind} {given!r}."
    if not names:
        return UsageError(f"{message} There are none to choose from.")
    in_other_case = [name for name in names if name.lower() == given.lower()]
    [nearest, *_] = in_other_case or difflib.get_close_matches(given, names, n=1, cutoff=0)
    listing = f" The choices are {', '.join(names)}." if 1 < len(names) <= 30 else ""
    return UsageError(f"{message} Did you mean {nearest!r}?{listing}")
