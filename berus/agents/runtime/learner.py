"""Runs a definition's objectives and updates, many to one compiled call."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf
import tree

from berus.agents.definition import AgentDefinition, Loss, Objective, Tensor, Update
from berus.agents.runtime import convolutions, sparse_matmul
from berus.agents.runtime.buffers import Buffer, ReplayBuffer
from berus.agents.runtime.jit import Compiled
from berus.agents.runtime.messages import Gradients, Progress
from berus.agents.runtime.optimizers import norm, optimizer_step
from berus.agents.runtime.random_ops import Seeds
from berus.agents.runtime.shared_programs import programs_for
from berus.agents.runtime.weights import Groups, find_weights, get_weights, set_weights
from berus.errors import UsageError
from berus.finite import diverged, is_finite
from berus.layout import named_leaves, unpacker
from berus.networks import variables_of
from berus.types import NestedSpec, NestedTensor


class CompiledLearner:
    def __init__(
        self,
        definition: AgentDefinition,
        item_spec: NestedSpec,
        seed: int,
        published: Sequence[Any] = (),
    ) -> None:
        """Each call also returns the values of `published`, which beats reading them after it."""
        self._published = list(published)
        self._definition = definition
        self._unpack = unpacker(item_spec)
        self.objectives = list(definition.objectives())
        self._updates = list(definition.updates())
        self._seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
        self._count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._seeds = Seeds(self._seed)
        names = [objective.name for objective in self.objectives]
        if len(set(names)) < len(names):
            raise ValueError(f"The objectives need different names, but they are {names}.")
        for objective in self.objectives:
            # Sonnet would create an optimiser's variables on first use, which a loop forbids.
            if hasattr(objective.optimizer, "_initialize"):
                objective.optimizer._initialize(list(objective.variables))
        self._compiled: dict[Any, Any] = {}
        self._names: list[str] = []
        groups = *find_weights(definition).values(), *self._own_variables(True).values()
        self._variables = [variable for group in groups for variable in group]
        positions = {id(variable): n for n, variable in enumerate(self._variables)}
        self._shared = programs_for(
            (repr(type(definition).__mro__), definition.config, definition.spec, item_spec),
            [tuple(variable.shape) for variable in self._variables],
            [positions.get(id(variable)) for variable in published],
        )

    @property
    def updates_done(self) -> int:
        return int(self._count.numpy())

    def save(self) -> Groups:
        """The learner's state, apart from the networks."""
        return get_weights(self._own_variables(bool(self._seeds.drawn)))

    def restore(self, state: Groups) -> None:
        self._seeds.drawn.assign(0)  # A state leaves this count out while it is 0.
        set_weights(self._own_variables("random_ops" in state), state)

    def learn_from(self, buffer: Buffer) -> Progress:
        """Makes one call's worth of updates. `published` is empty if it has to be read anew."""
        own_batch = [(n, update) for n, update in self._numbered_updates() if update.batch_size]
        before = self.updates_done if own_batch else 0
        batches = buffer.sample()
        try:
            progress = self.learn(batches.data, batches.weights)
        except FloatingPointError:
            self._check_batch_is_finite(batches.data)
            raise
        buffer.reprioritize(batches, progress.priorities)
        for number, update in own_batch:
            if self.updates_done // update.period > before // update.period:
                self._update_on_own_batch(number, update, buffer)
                progress = progress._replace(published=())
        return progress

    def learn(self, leaves: Sequence[Any], weights: Any = None) -> Progress:
        """Learns from k batches in turn. Every array is [k, ...]. New shapes are compiled anew."""
        arrays, row_shapes = sparse_matmul.flatten(leaves)
        weighted = weights is not None
        key = weighted, *(array.shape for array in arrays)
        run = functools.partial(self._run, row_shapes, weighted)
        return self._checked(self._call(key, run, [*arrays, weights] if weighted else arrays))

    def compute_gradients(self, buffer: Buffer) -> Gradients:
        """The first half of an update, which changes no weights: it is all that a worker does."""
        leaves = buffer.sample().data
        summary, *gradients = self._call(("compute", leaves[0].shape), self._compute, leaves)
        return Gradients(self._checked([summary]).metrics, gradients)

    def apply_gradients(self, gradients: Gradients) -> Progress:
        """The second half, on gradients from any copy of the weights, however old."""
        progress = self._checked(self._call("apply", self._apply, gradients.values))
        return progress._replace(metrics=gradients.metrics)

    def _checked(self, outputs: Sequence[Any]) -> Progress:
        summary, *rest = outputs
        *means, weights_norm = summary.tolist()
        metrics = dict(zip(self._names, means, strict=True))
        for objective in self.objectives:
            if not math.isfinite(metrics.get(objective.name, 0)):
                raise diverged(
                    f"The loss {objective.name!r}", metrics[objective.name], self.updates_done
                )
        if math.isnan(weights_norm):  # A clip can hide it from the loss.
            raise diverged("A variable of the policy", weights_norm, self.updates_done)
        priorities = rest.pop() if len(rest) > len(self._published) else None
        return Progress(metrics, priorities, rest)

    def gradients(
        self, objective: Objective, batch: NestedTensor, seed: Tensor, weights: Tensor = None
    ) -> tuple[list[Tensor], Loss]:
        """The gradient for each of the objective's variables, and the loss. It changes nothing."""
        variables, graph = list(objective.variables), tf.compat.v1.get_default_graph()
        ops_before = len(graph.get_operations())
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            loss = objective.loss(batch, seed)
            if not isinstance(loss, Loss):
                raise TypeError(f"The loss {objective.name!r} must return a berus.agents.Loss.")
            if weights is not None and loss.value.shape != weights.shape:
                raise ValueError(
                    f"With prioritised replay the loss {objective.name!r} must have one value per "
                    f"item, {weights.shape}, but its shape is {loss.value.shape}."
                )
            mean = tf.reduce_mean(loss.value if weights is None else loss.value * weights)
        found = tape.gradient(mean, variables)
        if all(gradient is None for gradient in found):
            raise ValueError(f"The loss {objective.name!r} depends on none of its variables.")
        gradients = [
            tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in zip(found, variables, strict=True)
        ]
        gradients = list(map(tf.identity, gradients))  # Only what an op reads can be rewired.
        convolutions.rewire(graph.get_operations()[ops_before:])
        return gradients, loss._replace(value=mean)

    def apply(self, objective: Objective, gradients: list[Tensor]) -> None:
        if objective.max_gradient_norm is not None:
            length = tf.cast(norm(gradients), gradients[0].dtype)
            gradients, _ = tf.clip_by_global_norm(gradients, objective.max_gradient_norm, length)
        optimizer_step(objective.optimizer, gradients, objective.variables)

    def _check_batch_is_finite(self, leaves: Sequence[Any]) -> None:
        """A stored table can hold NaN. The error then says so, since no learning rate helps."""
        batch = self._unpack([getattr(leaf, "values", leaf) for leaf in leaves])
        for path, leaf in named_leaves(batch, "item"):
            if not path.startswith("item.extras") and not is_finite(leaf):
                raise FloatingPointError(
                    f"The loss became nan, since the stored {path} is not finite. To go on from "
                    "the saved weights without that table, use --init-from and another --out."
                ) from None

    def _own_variables(self, has_random_ops: bool) -> Groups:
        optimizers = {
            f"optimizer-{objective.name}": variables_of(objective.optimizer)
            for objective in self.objectives
        }
        random_ops = {"random_ops": [self._seeds.drawn]} if has_random_ops else {}
        return {"counters": [self._seed, self._count], **optimizers, **random_ops}

    def _numbered_updates(self) -> Iterable[tuple[int, Update]]:
        return enumerate(self._updates, len(self.objectives) + 1)

    def _call(self, key: Any, function: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        """Calls `function`, which is compiled once for each `key`."""
        if key in self._compiled:
            return self._compiled[key](arrays)
        portable, self._names = self._shared.get(key, (None, self._names))
        compiled = self._compiled[key] = Compiled(function, self._seeds, self._variables, portable)
        outputs = compiled(arrays)
        self._shared[key] = compiled.portable, self._names
        return outputs

    def _update_on_own_batch(self, number: int, update: Update, buffer: Buffer) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise ValueError("An Update with a batch_size needs Replayed experience.")

        def run(*tensors: Tensor) -> list[Tensor]:
            update.apply(self._unpack(tensors), self._seed_for(number))
            return [tf.zeros([])]  # The memory of a function without outputs cannot be freed.

        batch = buffer.replay.sample(update.batch_size or 1, buffer.table).data
        self._call(number, run, tree.flatten(batch))

    def _run(self, row_shapes: Sequence[Any], weighted: bool, *tensors: Tensor) -> list[Tensor]:
        def use(slices: Sequence[Tensor]) -> Progress:
            with sparse_matmul.as_dense(slices, row_shapes) as leaves:
                return self._use_batch(self._unpack(leaves), slices[-1] if weighted else None)

        metrics, priorities, _ = _for_each(tensors, use)
        return self._outputs(metrics, self._published) + [priorities] * (priorities is not None)

    def _outputs(self, metrics: dict[str, Tensor], variables: Sequence[Any]) -> list[Tensor]:
        self._names = sorted(metrics)
        means = [_mean(metrics[name]) for name in self._names]
        values = [tf.identity(variable) for variable in variables]
        return [tf.stack([*means, norm(values)]), *values]

    def _compute(self, *tensors: Tensor) -> list[Tensor]:
        self._count.assign_add(1)
        batch = self._unpack([tensor[0] for tensor in tensors])
        if (minibatches := self._definition.prepare(batch, self._seed_for(0))) is not None:
            if tree.flatten(minibatches)[0].shape[0] != 1:
                raise UsageError("An agent that sends gradients makes one update of each rollout.")
            batch = tree.map_structure(lambda x: x[0], minibatches)
        metrics, gradients = dict[str, Tensor](), []
        for number, objective in enumerate(self.objectives, 1):
            own, loss = self.gradients(objective, batch, self._seed_for(number))
            metrics |= {objective.name: loss.value, **loss.metrics}
            gradients += own
        return self._outputs(metrics, ()) + gradients

    def _apply(self, *gradients: Tensor) -> list[Tensor]:
        self._count.assign_add(1)
        remaining = iter(gradients)
        for objective in self.objectives:
            own = [next(remaining) for _ in objective.variables]
            self._every(objective.period, self.apply, objective, own)
        for number, update in self._numbered_updates():
            self._every(update.period, update.apply, None, self._seed_for(number))
        return self._outputs({}, self._published)

    def _use_batch(self, batch: NestedTensor, weights: Tensor) -> Progress:
        minibatches = self._definition.prepare(batch, self._seed_for(0))
        if minibatches is None:
            progress = self._update(batch, weights)
        elif weights is not None:
            raise ValueError("prepare cannot be combined with prioritised replay.")
        else:
            metrics = _for_each(minibatches, lambda x: self._update(x, None)).metrics
            progress = Progress(metrics, None)
        self._definition.finish(batch, -self._seed_for(0))
        return progress

    def _update(self, batch: NestedTensor, weights: Tensor) -> Progress:
        self._count.assign_add(1)
        metrics, priorities = {}, None
        for number, objective in enumerate(self.objectives, 1):
            loss = self._minimize(objective, batch, self._seed_for(number), weights)
            metrics[objective.name] = loss.value
            metrics.update({name: _mean(value) for name, value in loss.metrics.items()})
            priorities = priorities if loss.priorities is None else loss.priorities
        for number, update in self._numbered_updates():
            if not update.batch_size:
                self._every(update.period, update.apply, batch, self._seed_for(number))
        return Progress(metrics, None if weights is None else priorities)

    def _minimize(self, objective: Objective, batch: Any, seed: Tensor, weights: Tensor) -> Loss:
        gradients, loss = self.gradients(objective, batch, seed, weights)
        self._every(objective.period, self.apply, objective, gradients)
        return loss

    def _every(self, period: int, function: Callable[..., Any], *arguments: Any) -> None:
        def call(_: Any) -> list[bool]:
            function(*arguments)
            return [False]

        if period == 1:
            call(True)
        else:
            # A loop of one turn or none. Around a tf.cond, XLA copies every variable in it.
            tf.while_loop(lambda go_on: go_on, call, [self._count % period == 0])

    def _seed_for(self, number: int) -> Tensor:
        """A stateless seed that differs between runs, updates and their users."""
        users = 1 + len(self.objectives) + len(self._updates)
        return tf.stack([self._seed, self._count * users + number])


def _mean(value: Tensor) -> Tensor:
    return tf.reduce_mean(tf.cast(value, tf.float32))


def _for_each(inputs: NestedTensor, function: Callable[[NestedTensor], Progress]) -> Progress:
    """Calls `function` on each slice along the first axis, in order, and stacks what it gives."""
    count = next(leaf for leaf in tree.flatten(inputs) if leaf is not None).shape[0]

    def on_slice(index: Any) -> Progress:
        # x[index] would get a dynamic shape in XLA, whose code differs between compilations.
        return function(
            tree.map_structure(lambda x: x if x is None else tf.gather(x, index), inputs)
        )

    if count == 1:
        return tree.map_structure(lambda x: x if x is None else x[None], on_slice(0))  # type: ignore[no-any-return]
    # The results have one shape at every turn, but it is known only once the body is traced.
    traced = tf.function(on_slice, autograph=False).get_concrete_function(
        tf.TensorSpec([], "int32")
    )
    like = traced.structured_outputs
    present = [leaf for leaf in tree.flatten(like) if leaf is not None]

    def body(index: Tensor, arrays: list[Any]) -> tuple[Tensor, list[Any]]:
        results = [leaf for leaf in tree.flatten(traced(index)) if leaf is not None]
        return index + 1, [a.write(index, x) for a, x in zip(arrays, results, strict=True)]

    empty = [tf.TensorArray(leaf.dtype, count, element_shape=leaf.shape) for leaf in present]
    _, arrays = tf.while_loop(lambda index, _: index < count, body, (0, empty))
    stacked = iter([array.stack() for array in arrays])
    return tree.map_structure(lambda x: x if x is None else next(stacked), like)  # type: ignore[no-any-return]
