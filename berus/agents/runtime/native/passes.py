"""Rewrites a tape's steps so that they touch less memory. No result changes by a bit."""

import collections
from collections.abc import Sequence

from berus.agents.runtime.native import ufuncs
from berus.agents.runtime.native.steps import (
    Buffer,
    Call,
    Elementwise,
    Loop,
    Step,
    Term,
    View,
    axes_of,
    copy,
    loops_of,
)

_LEAST_FUSED = 100
"""On fewer numbers, a kernel of its own takes longer to compile than it is likely to save."""
_MOST_TERMS = 24


class Aliases(dict[Buffer, Buffer]):
    """From a buffer to another whose place it shares."""

    def root(self, buffer: Buffer) -> Buffer:
        while buffer in self:
            buffer = self[buffer]
        return buffer


def optimized(steps: list[Step], outputs: Sequence[View]) -> tuple[list[Step], Aliases]:
    """The loops that it returns have no `results`: their bodies set their `outputs`."""
    whole = Loop([], _needed(steps, {x.buffer for x in outputs}), outputs)
    blocks = [whole, *loops_of(whole.body)]
    plain = [step for block in blocks for step in block.body if not isinstance(step, Loop)]
    views = [x for step in plain for x in (*step.inputs, *step.outputs)]
    views += [x for block in blocks for x in (*block.outputs, *block.results)]
    mentions = collections.Counter(x.buffer for x in views)
    aliases = Aliases()
    for block in blocks:
        block.body = _fused(block.body, mentions)
    for block in blocks:
        aliases.update(_without_copies(block))
    return whole.body, aliases


def _needed(steps: list[Step], wanted: set[Buffer]) -> list[Step]:
    kept = []
    for step in reversed(steps):
        if not step.outputs or any(x.buffer in wanted for x in step.outputs):
            if isinstance(step, Loop):
                step.body = _needed(step.body, {x.buffer for x in step.results})
            wanted.update(x.buffer for x in step.inputs)
            kept.append(step)
    return kept[::-1]


def _fused(steps: list[Step], mentions: collections.Counter[Buffer]) -> list[Step]:
    """Each elementwise step takes in those whose results nothing else reads."""
    fusible = [step for step in steps if isinstance(step, Elementwise) and _can_fuse(step)]
    makers = {step.out.buffer: step for step in fusible if not step.fold}
    absorbed = set[Step]()
    for step in reversed(fusible):
        while step not in absorbed and len(step.terms) < _MOST_TERMS:
            reads = collections.Counter(x.buffer for x in step.inputs if x.is_whole)
            alone = [makers[x] for x in reads if x in makers and mentions[x] == reads[x] + 1]
            terms = {maker: _reshaped(maker.terms[0], step.out) for maker in alone}
            if not (found := {maker: term for maker, term in terms.items() if term}):
                break
            step.terms[:0] = found.values()
            absorbed.update(found)
    return [step for step in steps if step not in absorbed]


def _can_fuse(step: Elementwise) -> bool:
    [(name, result, operands)] = step.terms
    return (
        step.out.size >= _LEAST_FUSED
        and (step.out.is_whole or step.fold is not None)
        and not ufuncs.is_scalar(name, result.dtype)
        and all(x.last_stride in (0, 1) for x in operands)
    )


def _reshaped(term: Term, like: View) -> Term | None:
    views = [x.reshaped(like.shape) for x in term.operands]
    operands = tuple(x for x in views if x and x.last_stride in (0, 1))
    return term._replace(operands=operands) if len(operands) == len(views) else None


def _without_copies(block: Loop) -> Aliases:
    """Drops each copy of a buffer that is not used again, and then sets the block's outputs."""
    aliases, steps, homes = Aliases(), list[Step](), {x.buffer for x in block.outputs}
    last_use = {x.buffer: step for step in block.body for x in (*step.inputs, *step.outputs)}
    last_use |= {x.buffer: block for x in block.results}
    own = set(homes)
    for step in block.body:
        source = step.copied if isinstance(step, Elementwise) and step.out.is_whole else None
        target = step.outputs[0].buffer if source and source.is_whole else None
        if source and target and source.buffer in own and last_use[source.buffer] is step:
            aliases[target] = source.buffer
        else:
            steps.append(step)
        own.update(x.buffer for x in step.outputs)
    block.body = steps
    if block.outputs:
        _set_outputs(block, aliases)
    return aliases


def _set_outputs(loop: Loop, aliases: Aliases) -> None:
    """Where it can, a result is computed in the place of the output."""
    root, homes = aliases.root, {x.buffer for x in loop.outputs}
    pairs = [(x, y) for x, y in zip(loop.outputs, loop.results, strict=True) if x.size]
    sources = [root(result.buffer) for _, result in pairs]
    first_write, last_use = dict[Buffer, int](), dict[Buffer, int]()
    for position, step in enumerate(loop.body):
        last_use |= {root(x.buffer): position for x in (*step.inputs, *step.outputs)}
        for x in step.outputs:
            first_write.setdefault(root(x.buffer), position)
    saves, copies = list[Step](), list[Step]()
    for (home, result), source in zip(pairs, sources, strict=True):
        if source is home.buffer and result.is_whole:
            continue
        if source in homes:  # It may be overwritten before it is read.
            saved = Buffer(home.size, source.dtype).view(home.shape)
            saves.append(copy(saved, result))
            result = saved
        elif result.is_whole and source in first_write and home.buffer not in sources:
            written, used = first_write[source], last_use.get(home.buffer, -1)
            if used < written or (used == written and _in_place(loop.body[used], home, aliases)):
                aliases[source] = home.buffer
                del first_write[source]
                continue
        copies.append(copy(home, result))
    loop.body += saves + copies
    loop.results = ()


def _in_place(step: Step, home: View, aliases: Aliases) -> bool:
    """Whether the step could write over `home` as it reads it."""
    if isinstance(step, Call | Loop) or step.fold or not step.out.is_whole:
        return False
    reads = [x for x in step.inputs if aliases.root(x.buffer) is home.buffer]
    return all(x.is_whole for x in reads) and len(axes_of([step.out, *step.inputs])) == 1
