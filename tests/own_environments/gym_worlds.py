"""Small Gymnasium environments, each written in a way that people write theirs."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Masked(gymnasium.Env):
    """Five steps. It raises at an illegal action, and pays for the highest legal choices."""

    def __init__(self, source="info", nvec=None):
        self.source, self.nvec = source, nvec
        self.action_space = spaces.MultiDiscrete(nvec) if nvec else spaces.Discrete(4)
        self.observation_space = spaces.Box(0, 5, (1,))
        if source == "observation":
            mask = spaces.MultiBinary(sum(nvec or [4]))
            self.observation_space = spaces.Dict(time=self.observation_space, action_mask=mask)
        if source == "method":
            self.action_masks = self._flags

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show()

    def step(self, action):
        pairs = list(zip(np.ravel(action), self.legal, strict=True))
        assert all(legal[choice] for choice, legal in pairs), "illegal action"
        reward = np.mean([choice == np.flatnonzero(legal)[-1] for choice, legal in pairs])
        self.time += 1
        observation, info = self._show()
        return observation, reward, self.time == 5, False, info

    def _flags(self):
        return np.concatenate(self.legal)

    def _show(self):
        self.legal = [self.np_random.permutation(np.arange(n) < 2) for n in self.nvec or [4]]
        time, mask = np.float32([self.time]), self._flags().astype(np.int8)
        if self.source == "observation":
            return {"time": time, "action_mask": mask}, {}
        if self.source == "tuple":
            mask = tuple(legal.astype(np.int8) for legal in self.legal)
        return time, {} if self.source == "method" else {"action_mask": mask}


class OneStep(gymnasium.Env):
    """Shows `show(cue)` for one of `cues` cues, and pays `pay(cue, action)`."""

    def __init__(self, space, show, cues=2, actions=None, pay=None):
        self.observation_space, self.show, self.cues = space, show, cues
        self.action_space = actions or spaces.Discrete(2)
        self.pay = pay or (lambda cue, action: float(action == cue % 2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(self.cues))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.show(self.cue), self.pay(self.cue, action), True, False, {}


def parity(seed):
    return OneStep(spaces.MultiDiscrete([12]), lambda cue: np.array([cue]), 12)


def far_from_zero(seed, dtype="float32"):
    """The cue is a difference of 1 in numbers near 1,000."""
    space = spaces.Box(0, 2000, (2,), np.dtype(dtype))
    return OneStep(space, lambda cue: np.array([1000 + cue, 500], dtype))


def picture(seed, shape=(4, 12, 12), dtype="uint8", high=255, bright=200):
    def show(cue):
        image = np.zeros(shape, dtype)
        image.reshape(-1)[cue::2] = bright
        return image

    return OneStep(spaces.Box(0, high, tuple(shape), np.dtype(dtype)), show)


def target(seed, low=-1.0, high=1.0, goal=0.5):
    space, actions = spaces.Box(0, 1, (1,)), spaces.Box(low, high, (1,))
    pay = lambda cue, action: -abs(float(action[0]) - goal)  # noqa: E731
    return OneStep(space, lambda cue: np.float32([cue]), actions=actions, pay=pay)


def normalized(seed, reward=True):
    environment = gymnasium.wrappers.NormalizeObservation(far_from_zero(seed))
    return gymnasium.wrappers.NormalizeReward(environment) if reward else environment
