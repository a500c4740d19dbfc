"""The rule by which both libraries are timed. It imports neither, so neither pays for the other."""

import json
import math
import sys
import time
from statistics import median

import gymnasium
import mujoco
import numpy as np

GOALS = {"Hopper-v5": 3000, "HalfCheetah-v5": 5000, "Walker2d-v5": 3500, "Ant-v5": 3000}
MOST_STEPS, EVERY, EPISODES = 2_000_000, 50_000, 10
LATER_EVERY = 250_000
"""Steps between scorings once the goal is reached, or if there is none."""
PACE_STEPS = (4_000, 40_000)
FIRST_TEST_SEED = 1000

mujoco.set_mju_user_warning(lambda _: None)  # each HalfCheetah would repeat a deprecation


def score(name, act, **keywords):
    """Return the mean return, the falls and the mean speed of `act(envs, observations)`.

    The episodes are played in Gymnasium's own environments.
    """
    envs = [gymnasium.make(name, **keywords) for _ in range(EPISODES)]
    seen = [env.reset(seed=FIRST_TEST_SEED + i)[0] for i, env in enumerate(envs)]
    total, falls, speeds, going = 0.0, 0, [], set(range(EPISODES))
    while going:
        actions = act(envs, np.stack(seen))
        for i in sorted(going):
            seen[i], reward, terminated, truncated, info = envs[i].step(actions[i])
            total, falls = total + reward, falls + bool(terminated)
            speeds.append(info["x_velocity"])
            if terminated or truncated:
                going.remove(i)
    return {"return": total / EPISODES, "falls": falls, "speed": float(np.mean(speeds))}


def finish(curve, name):
    """Return the scoring at which the median of three in a row first reaches the goal, or None."""
    for end in range(3, len(curve) + 1):
        if median(point["return"] for point in curve[end - 3 : end]) >= GOALS.get(name, math.inf):
            return curve[end - 1]
    return None


class Trial:
    """One process's training, on a clock that starts with the process and stops for scorings.

    Args:
        name: the environment.
        began: `time.monotonic()` just before the process was started.
        at_least: steps to take even if the goal is reached sooner.
        give_up: seconds after which to stop short of the goal.
        quick: score at every update and end after three, to check the scripts.
        pace: score nothing, and only note the clocks at each of `PACE_STEPS`.
    """

    def __init__(self, name, seed, began, at_least=0, give_up=None, quick=False, pace=False):
        self.name, self.seed, self.quick, self.curve = name, seed, quick, []
        self._at_least, self._give_up = at_least, give_up or math.inf
        self._pace = pace
        self._origin = np.array([began, 0.0])

    @classmethod
    def from_command_line(cls):
        """Return the trial that `benchmark.py` has asked for, and the trainer's own arguments."""
        return cls(**json.loads(sys.argv[1])), sys.argv[2:]

    def goes_on(self, steps, make_act, **keywords):
        """Score `make_act()` if that is due, and return whether to train on."""
        if self._pace:
            return self._keeps_pace(steps)
        last_steps = self.curve[-1]["steps"] if self.curve else 0
        is_racing = self.name in GOALS and not finish(self.curve, self.name)
        interval = EVERY if is_racing else LATER_EVERY
        if steps // interval == last_steps // interval and not self.quick:
            return True
        now = _clocks()
        seconds, processor = (now - self._origin).tolist()
        keywords |= {"max_episode_steps": 5} if self.quick else {}
        point = score(self.name, make_act(), **keywords)
        self.curve.append({"steps": steps, "seconds": seconds, "cpu": processor} | point)
        print(json.dumps(self.curve[-1]), flush=True)
        self._origin += _clocks() - now
        if self.quick:
            return len(self.curve) < 3
        if finish(self.curve, self.name):
            return steps < self._at_least
        return steps < MOST_STEPS and processor < self._give_up

    def _keeps_pace(self, steps):
        if steps >= PACE_STEPS[len(self.curve)] or self.quick:
            self.curve.append({"steps": steps, "cpu": time.process_time()})
            print(json.dumps(self.curve[-1]), flush=True)
        return len(self.curve) < len(PACE_STEPS)


def _clocks():
    return np.array([time.monotonic(), time.process_time()])
