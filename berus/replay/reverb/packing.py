"""Small items as one row of bytes each. Reverb takes microseconds over every array of an item."""

import json
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from berus.layout import Layout, array_specs, spec_from_json, spec_to_json
from berus.replay.items import Fields, leaves_of
from berus.types import NestedSpec

_MOST_BYTES = 1024
"""A packed item shares no value with another, which matters for larger ones."""
_PREFIX = "berus-packed:"


class Packing:
    """The leaves of `spec` end to end, in dm-tree's order.

    Attributes:
        signature: The server's. Its name holds `spec`, so that any of berus's clients can unpack.
    """

    def __init__(self, spec: NestedSpec) -> None:
        self.spec = array_specs(spec)
        self._record = np.dtype([("", x.dtype, x.shape) for x in tree.flatten(self.spec)])
        self.size = self._record.itemsize
        name = _PREFIX + json.dumps(spec_to_json(self.spec))
        self.signature = tf.TensorSpec([self.size], tf.uint8, name)

    @staticmethod
    def suits(spec: NestedSpec) -> bool:
        if spec is None or any(None in x.shape for x in tree.flatten(array_specs(spec))):
            return False
        return 0 < Layout.of_spec(spec).nbytes <= _MOST_BYTES

    @classmethod
    def of_signature(cls, signature: Any) -> "Packing | None":
        """From a server's signature, if that is one of a packed table."""
        if not isinstance(signature, tf.TensorSpec) or not str(signature.name).startswith(_PREFIX):
            return None
        return cls(spec_from_json(json.loads(signature.name.removeprefix(_PREFIX))))

    def pack(self, fields: Fields, stacked: bool) -> Any:
        leaves = leaves_of(fields) if stacked else [x for ref in fields for x in ref.leaves]
        return np.array([tuple(leaves)], self._record).view(np.uint8)

    def unpack(self, rows: Any) -> list[Any]:
        """From a batch, to one of each leaf."""
        records = rows.view(self._record)[:, 0]
        return [records[name].copy() for name in self._record.names or ()]
