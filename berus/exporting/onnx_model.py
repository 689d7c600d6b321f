"""A policy's step as an ONNX model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from berus.agents.runtime import numpy_ops
from berus.agents.runtime.graph_nodes import Node, ancestors, nodes_of
from berus.agents.runtime.numpy_graph import stand_in
from berus.errors import Unsupported
from berus.exporting.check import Model
from berus.exporting.graphs import refusal
from berus.exporting.onnx_graph import Graph, Value, Varying
from berus.exporting.onnx_ops import RULES
from berus.exporting.step import Step, typical_noise

_OPSET, _IR_VERSION = 17, 8
"""Those of ONNX 1.12, so that older runtimes open it too."""


def write(step: Step, path: Path, *, noise: bool) -> None:
    """The metadata's "initial_state" is JSON: a dtype and values for each part of the state."""
    trace, graph = step.trace, Graph([*step.inputs, *step.outputs])
    arguments: list[Value] = [graph.input(name, spec) for name, spec in step.inputs.items()]
    arguments += [graph.noise(*draw) if noise else typical_noise(*draw) for draw in trace.draws]
    values = dict(zip(trace.argument_names, arguments, strict=True))
    values |= {name: np.asarray(x.numpy()) for name, x in trace.captures.items()}
    tensors = {f"{name}:0": value for name, value in values.items()}

    nodes = nodes_of(trace.graph_def)
    needed = ancestors(nodes, trace.output_names)
    for node in (node for node in nodes if node.name in needed):
        # An IdentityN passes on some tensors that are not needed, and so were not made.
        inputs: list[Any] = [tensors.get(name) for name in node.inputs]
        try:
            with np.errstate(all="ignore"):
                results = _translate(graph, node, inputs)
        except Unsupported as reason:
            raise refusal(f"berus cannot write {reason} in ONNX. Try --saved-model") from None
        tensors |= {f"{node.name}:{i}": result for i, result in enumerate(results)}
    for name, tensor in zip(step.outputs, trace.output_names, strict=True):
        graph.output(name, tensors[tensor])

    model = onnx.helper.make_model(
        graph.proto(),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="berus",
    )
    state = {
        k: {"dtype": x.dtype.name, "values": x.tolist()} for k, x in step.initial_state.items()
    }
    onnx.helper.set_model_props(model, {"initial_state": json.dumps(state)})
    onnx.checker.check_model(model, full_check=True)
    path.write_bytes(model.SerializeToString())


def load(path: Path) -> Model:
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise refusal(f"onnxruntime lacks one of its ops ({error}). Try --saved-model") from None
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _translate(graph: Graph, node: Node, inputs: list[Any]) -> list[Value]:
    """NumPy computes what is constant, and the shape and the dtype of all else."""
    if node.op in numpy_ops.PASS_THROUGH:
        return inputs
    op = numpy_ops.numpy_op(node)
    for position in numpy_ops.STATIC_ARGUMENTS.get(node.op, ()):
        if isinstance(x := inputs[position], Varying):
            raise Unsupported(f"a {node.op} whose axis or shape varies")
        inputs[position] = tuple(x.tolist()) if x.ndim else x.item()
    arrays = [stand_in(x) if isinstance(x, Varying) else x for x in inputs]
    if node.op in numpy_ops.TAKES_A_ZERO:
        arrays.append(inputs[0].dtype.type())
    result = op(*arrays)
    is_several = node.op in numpy_ops.SEVERAL_OUTPUTS
    likes = list(map(np.asarray, result if is_several else [result]))
    is_constant = not any(isinstance(x, Varying) for x in inputs)
    if is_constant or node.op in ("OnesLike", "Shape", "ZerosLike") or not any(map(np.size, likes)):
        return list(likes)
    if node.op not in RULES:
        raise Unsupported(f"the op {node.op}")
    made = RULES[node.op](graph, node.attributes, likes if is_several else likes[0], *inputs)
    pairs = zip(made if is_several else [made], likes, strict=True)
    return [graph.cast(graph.reshape(x, like.shape), like.dtype) for x, like in pairs]
