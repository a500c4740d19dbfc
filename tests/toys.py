"""Small Gymnasium environments, each of which needs one thing to be right."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv


class Recall(gymnasium.Env):
    """A cue is shown once. Five steps later, the action must name it."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        over = self.time == 6
        return 2 + (self.time == 5), float(over and action == self.cue), over, False, {}


class Nested(gymnasium.Env):
    """Each part of the action must copy a part of a nested observation. One option is illegal."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (2, 2, 1), np.uint8),
        pair=spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.Box(-np.inf, np.inf, (), np.float64)]
        ),
        bits=spaces.MultiBinary(2),
    )
    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 5])

    def _draw(self):
        rng = self.np_random
        self.wanted = np.array([rng.integers(-1, 2), rng.integers(5, 7)])
        self.banned = (self.wanted[0] + 1 + rng.integers(1, 3)) % 3
        picture = np.full((2, 2, 1), 200 * (self.wanted[1] - 5), np.uint8)
        seen = {"picture": picture, "pair": (self.wanted[0], np.array(rng.normal()))}
        mask = np.arange(5) != self.banned
        return seen | {"bits": np.zeros(2, np.int8)}, {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._draw()

    def step(self, action):
        assert action in self.action_space and action[0] + 1 != self.banned
        self.time, reward = self.time + 1, float(np.mean(action == self.wanted))
        seen, info = self._draw()
        return seen, reward, False, self.time == 4, info


class Counter(gymnasium.Env):
    """Shows the time, pays it as the reward, and stops at a time of its own."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Box(2, 6, (1,))

    def __init__(self, length=3, fails=False):
        self.length, self.fails = length, fails

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        over = self.time == self.length
        seen = np.full(1, self.time, np.float32)
        return seen, self.time, over and self.fails, over and not self.fails, {}


def counters(mode, lengths=(2, 3)):
    makers = [lambda n=n: Counter(n, fails=n == 3) for n in lengths]
    return lambda: SyncVectorEnv(makers, autoreset_mode=mode)
