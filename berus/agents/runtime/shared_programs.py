"""Lets the agents of one worker process share their compiled updates.

Tracing an update can take longer than a short run. A built-in agent's graph follows from its config
and its specs, since all that its seed decides is in variables. Any other code may depend on more.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import cloudpickle

_IS_SHARING = contextvars.ContextVar("is_sharing", default=False)


@contextlib.contextmanager
def sharing_programs(enabled: bool) -> Iterator[None]:
    """For the agents that are made in the block. No user's code may get to change them."""
    token = _IS_SHARING.set(enabled)
    try:
        yield
    finally:
        _IS_SHARING.reset(token)


def programs_for(*identity: Any) -> dict[Any, Any]:
    """Where learners of this identity keep their programs. Without sharing, it is a new dict."""
    return _programs(cloudpickle.dumps(identity)) if _IS_SHARING.get() else {}


@functools.lru_cache(maxsize=16)
def _programs(identity: bytes) -> dict[Any, Any]:
    return {}
