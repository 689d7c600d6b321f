"""The pytest fixtures. Installing berus registers them."""

from collections.abc import Iterator
from typing import Any

import pytest


@pytest.fixture(params=["embedded", "reverb"])
def berus_backend(request: pytest.FixtureRequest) -> str:
    """Runs the test once with each back end's name. Skips Reverb where it is not installed."""
    from berus.testing.items import why_unavailable

    backend: str = request.param
    if reason := why_unavailable(backend):
        pytest.skip(reason)
    return backend


@pytest.fixture
def berus_replay(berus_backend: str) -> Iterator[Any]:
    """An empty queue on each back end. Give it to an adder, and `berus.testing.drain` it."""
    from berus.testing.items import make_queue

    with make_queue(berus_backend) as replay:
        yield replay
