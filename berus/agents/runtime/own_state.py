"""Saves and restores a user's learner or actor, together with the replays that it has."""

from collections.abc import Mapping, Sequence
from typing import Any

from berus.agents.runtime.state_codec import StateCodec
from berus.replay.checkpointing import OwnTables


class OwnState:
    """For an object with `save()` and `restore(state)`."""

    def __init__(self, owner: Any, tables: OwnTables) -> None:
        """`tables` has noted the replays that were made along with `owner`."""
        self._owner, self._tables = owner, tables
        self._codec = StateCodec(f"{type(owner).__name__}.save()", lambda: owner.save())

    @property
    def is_in_use(self) -> bool:
        """Whether it has been saved or restored."""
        return self._codec.has_encoded

    def encoded(self) -> Any:
        """A copy of its state as plain data, without the items of any replay."""
        encoded = self._codec.encode(self._owner.save())
        self._tables.note_returned(self._codec.replays)
        return encoded

    def tables(self, *, copy: bool) -> list[dict[str, Any]]:
        """Call it after `encoded`. See `OwnTables.save`."""
        self._tables.add_attributes_of(self._owner)
        return self._tables.save(copy=copy)

    def restore(self, encoded: Any, tables: Sequence[Mapping[str, Any]] = ()) -> None:
        self.encoded()  # What it holds now is what a later state may refer to.
        state = self._codec.decode(encoded)
        with self._tables.restoring(tables):
            self._owner.restore(state)
            self._tables.add_attributes_of(self._owner)
