"""What a stored run must go on giving: its controls on fixed states, and a task's `State`.

`python pins.py KIND...` records them for the runs in the archives here. Never replace a record.
"""

import shutil
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

import mujoco
import numpy as np

import gnnpolicy

HERE = Path(__file__).absolute().parent
STEPS = 24
GOALS = {"walk": (0.3, -0.1, 0.2)}
"""By task. Any other keeps its default goal."""
ATTRIBUTES = [
    *("root_position", "velocity", "height", "heading", "forward", "up", "ang_vel", "tip"),
    *("action", "last_action", "action_rate", "steps", "memory", "goal", "torque"),
    *("feet.position", "feet.velocity", "feet.height", "feet.contact", "feet.air_time"),
    *("feet.landed_after", "feet.landing_speed", "feet.force", "feet.other_contacts"),
    *("qpos", "qvel", "ctrl", "xpos", "site_xpos", "sensordata", "actuator_force"),
]
"""Those of the manual. `contact_forces()` is a method, and is recorded too."""


def unpack(folder="."):
    for archive in HERE.glob("*.zip"):
        shutil.unpack_archive(archive, folder)


def draw_states(run):
    """Return positions and velocities near the home pose, each `[STEPS, ...]`."""
    controller = run.policy.bind()
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    rng = np.random.default_rng(0)
    positions = []
    velocities = 0.5 * rng.normal(size=(STEPS, model.nv))
    for velocity in velocities:
        mujoco.mj_integratePos(model, data.qpos, velocity, 0.03)
        positions.append(data.qpos.copy())
    return np.array(positions), velocities


def controls(run, positions, velocities):
    """Return what the run's controller gives in these states, one after the other."""
    controller = run.policy.bind()
    data = mujoco.MjData(controller.model)
    controller.reset(data)
    goal = GOALS.get(run.policy.bodies[0].task)
    outputs = []
    for position, velocity in zip(positions, velocities, strict=True):
        data.qpos[:] = position
        data.qvel[:] = velocity
        data.ctrl[:] = controller.act(data, goal=goal)
        outputs.append(data.ctrl.copy())
    return np.array(outputs)


def state_trace(run):
    """Return each attribute at each step, while the run's first body drops and sways."""
    trace = {name: [] for name in [*ATTRIBUTES, "contact_forces()"]}

    class Recorder(gnnpolicy.Task):
        def reset(self, state, sims, rng):
            state.qpos[sims, 2] += 0.03 + 0.02 * sims
            state.qvel[sims, 0] = 0.2

        def reward(self, state):
            state.memory[:, 0] += state.height
            for name in ATTRIBUTES:
                trace[name].append(np.array(attrgetter(name)(state), dtype=float))
            trace["contact_forces()"].append(np.array(state.contact_forces()))
            return np.zeros(len(state.steps))

    body = run.policy.bodies[0].load()
    env = gnnpolicy.make_env(body, Recorder, num_envs=2, config={"threads": 1})
    env.reset(seed=0)
    phases = np.arange(env.action_space.low.size).reshape(env.action_space.shape)
    for step in range(STEPS):
        env.step(0.4 * np.sin(0.3 * step + phases))
    return {name: np.array(values[-STEPS:]) for name, values in trace.items()}


def record(run):
    positions, velocities = draw_states(run)
    arrays = {"positions": positions, "velocities": velocities}
    arrays["controls"] = controls(run, positions, velocities)
    if run.policy.bodies[0].load().legs and run.policy.bodies[0].task == "walk":
        arrays |= {f"state.{name}": values for name, values in state_trace(run).items()}
    return arrays


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        unpack(scratch)
        for kind in sys.argv[1:]:
            folder = Path(scratch, kind)
            stored = gnnpolicy.load_run(folder if folder.exists() else kind)
            np.savez_compressed(HERE / "pins" / kind, **record(stored))
