"""An actor that runs an export as the docs say to, with nothing of berus."""

import json

import numpy as np
import onnxruntime
import tree


class ExportedActor:
    def __init__(self, path):
        if path.is_dir():
            import tensorflow as tf

            self.loaded = tf.saved_model.load(str(path))
            act, start = map(self.loaded.signatures.get, ["serving_default", "initial_state"])
            specs = act.structured_input_signature[1]
            self.dtypes = {name: spec.dtype.as_numpy_dtype for name, spec in specs.items()}
            self.first = {name: x.numpy() for name, x in start().items()} if start else {}
            self.run = lambda inputs: tree.map_structure(
                np.asarray, act(**tree.map_structure(tf.constant, inputs))
            )
        else:
            session = onnxruntime.InferenceSession(path)
            types = {x.name: x.type[len("tensor(") : -1] for x in session.get_inputs()}
            self.dtypes = {name: "float32" if x == "float" else x for name, x in types.items()}
            stored = json.loads(session.get_modelmeta().custom_metadata_map["initial_state"])
            self.first = {name: np.array(x["values"], x["dtype"]) for name, x in stored.items()}
            names = [output.name for output in session.get_outputs()]
            self.run = lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))

    def observe_first(self, timestep):
        self.state, self.reward = self.first, 0

    def select_action(self, observation):
        given = {"reward": self.reward}
        for path, leaf in tree.flatten_with_path(observation):
            given["_".join(map(str, path))] = given["_".join(["observation", *map(str, path)])] = (
                leaf
            )
        names = self.dtypes.keys() - self.state.keys()
        outputs = self.run({x: np.array([given[x]], self.dtypes[x]) for x in names} | self.state)
        self.state = {name: outputs.pop(f"next_{name}") for name in self.state}
        if "action" in outputs:
            return outputs["action"][0]
        return {name.removeprefix("action_"): x[0] for name, x in outputs.items()}

    def observe(self, action, next_timestep):
        self.reward = next_timestep.reward

    def update(self, wait=False):
        pass
