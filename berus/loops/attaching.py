"""The one way in which an actor gets hold of its environments."""

from collections.abc import Sequence

import dm_env


def attach(actor: object, environments: Sequence[dm_env.Environment]) -> None:
    """Calls the actor's `attach_environments`, if it has one, so that it can plan in copies."""
    if hook := getattr(actor, "attach_environments", None):
        hook(environments)
