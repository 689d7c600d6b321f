"""Fails unless this Python has the other frameworks and no TensorFlow, so that no test skips."""

import importlib.util

wanted = {"flax", "jax", "optax", "ray", "torch"}
found = set(filter(importlib.util.find_spec, [*wanted, "sonnet", "tensorflow"]))
assert found == wanted, found
