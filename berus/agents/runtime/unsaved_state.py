"""Warns if an agent with a policy of its own learns something that saving it would miss."""

import collections
import contextlib
import io
import numbers
import pickle
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from berus.agents.definition import AgentDefinition
from berus.agents.policy import Policy
from berus.agents.runtime.weights import find_weights
from berus.fingerprint import fingerprint

_CODE = (type, types.FunctionType, types.MethodType, types.ModuleType)
_PLAIN_DATA = (np.ndarray, dict, list, set, collections.deque, numbers.Number)


class UnsavedStateCheck:
    """Compares a definition and its training policy with how they were before the first step."""

    def __init__(self, definition: AgentDefinition, policy: Policy) -> None:
        self._definition, self._policy = definition, policy
        self._first_attributes = self._attribute_hashes()
        self._first_export = self._export_hashes(lambda: policy)

    def warn(self, evaluation_policy: Callable[[], Policy]) -> None:
        """Names each attribute that a checkpoint misses, and each part that a policy file does."""
        kind = type(self._definition).__name__
        other_way = "" if self._definition.uses_tensorflow else "make it an array or a dict, or "
        saved = self._hashes(self._policy.save()).values()
        for name, now in self._attribute_hashes().items():
            if now != self._first_attributes.get(name) and now not in saved:
                warnings.warn(
                    f"{kind}.{name} changes during training, but checkpoints do not hold it. To "
                    f"keep it, {other_way}return it from the policy's save().",
                    stacklevel=1,
                )
        training = self._export_hashes(lambda: self._policy)
        evaluation = self._export_hashes(evaluation_policy)
        for name, first in self._first_export.items():
            if training.get(name) != first and evaluation.get(name) == first:
                warnings.warn(
                    f"The {name!r} of {type(self._policy).__name__} changes during training, but "
                    "evaluation and saved policies get the untrained one. Keep it in an array or "
                    f"a dict that is an attribute of {kind}, and change that in place.",
                    stacklevel=1,
                )

    def _attribute_hashes(self) -> dict[str, str]:
        definition = self._definition
        if type(definition).get_weights is not AgentDefinition.get_weights:
            return {}
        # TensorFlow's objects change as they are traced, without learning anything.
        watched = _PLAIN_DATA if definition.uses_tensorflow else object
        skipped = {"spec", "config", *find_weights(definition)}
        attributes = vars(definition).items()
        return self._hashes(
            {name: x for name, x in attributes if name not in skipped and isinstance(x, watched)}
        )

    def _export_hashes(self, policy: Callable[[], Policy]) -> dict[str, str]:
        if not self._definition.uses_tensorflow:
            # Only the evaluation policy has to be able to export, and only once it has trained.
            with contextlib.suppress(Exception):
                return self._hashes(policy().export())
        return {}

    def _hashes(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Of each value that can be pickled."""
        weights = (x for group in find_weights(self._definition).values() for x in group)
        opaque, hashes = set(map(id, (self._definition, *weights))), {}
        for name, value in values.items():
            with contextlib.suppress(Exception):
                _Pickler(content := io.BytesIO(), opaque).dump(value)
                hashes[name] = fingerprint(content.getvalue())
        return hashes


class _Pickler(pickle.Pickler):
    """Leaves out code, and the content of the objects whose ids are in `opaque`."""

    def __init__(self, file: io.BytesIO, opaque: set[int]) -> None:
        super().__init__(file)
        self._opaque = opaque

    def persistent_id(self, value: Any) -> int | None:
        return 0 if id(value) in self._opaque or isinstance(value, _CODE) else None
