"""Arms of different lengths push a block to a target: a task with a goal, an object and a success.

python examples/push.py [STEPS]
"""

import sys

import mujoco
import numpy as np

import gnnpolicy

NEAR = 0.03  # m, within which the block is at its target
BEHIND = 0.06  # m from the block's centre, where the tip must be to push it


def arm(*lengths):
    """Return a planar arm with links of these lengths in m, and a block that slides on a table."""
    spec = mujoco.MjSpec()
    spec.modelname = "arm-" + "-".join(f"{100 * length:.0f}" for length in lengths)
    spec.option.timestep = 0.01
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    link = spec.worldbody.add_body(name="base")
    for number, length in enumerate(lengths):
        start = lengths[number - 1] if number else 0
        turn = 200 / len(lengths) if number else -50  # degrees, so that the arm rests bent
        link = link.add_body(name=f"link{number}", pos=[start, 0, 0], euler=[0, 0, turn])
        link.add_joint(name=f"joint{number}", axis=[0, 0, 1], armature=0.01)
        ends = [0, 0, 0.06, length, 0, 0.06]
        link.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, fromto=ends, size=[0.012, 0, 0])
        motor = spec.add_actuator(target=f"joint{number}", trntype=mujoco.mjtTrn.mjTRN_JOINT)
        motor.set_to_velocity(kv=3)
        motor.ctrlrange = [-1.5, 1.5]
    link.add_geom(pos=[lengths[-1], 0, 0], size=[0.02, 0, 0])
    link.add_site(name="tip", pos=[lengths[-1], 0, 0])
    block = spec.worldbody.add_body(name="block", pos=[0.25, -0.2, 0])
    block.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.03, 0.03, 0.03], rgba=[1, 0.5, 0, 1])
    for axis in ([1, 0, 0], [0, 1, 0]):
        block.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=axis, damping=10)
    block.add_joint(axis=[0, 0, 1], damping=0.01)
    return spec


def block_of(state):
    return state.xpos[:, state.body.model.body("block").id, :2]


class Push(gnnpolicy.Task):
    goal_size = 2
    objects = ("block",)

    def reset(self, state, sims, rng):
        super().reset(state, sims, rng)
        start = rng.uniform([0.22, -0.12], [0.32, -0.02], (len(sims), 2))
        state.qpos[sims, -3:-1] = start - self.body.model.body("block").pos[:2]
        angle = rng.uniform(-np.pi, np.pi, len(sims))
        state.goal[sims] = start + 0.1 * np.column_stack([np.cos(angle), np.sin(angle)])

    def reward(self, state):
        miss = state.goal - block_of(state)
        distance = np.linalg.norm(miss, axis=1)
        behind = block_of(state) - BEHIND * miss / (distance[:, None] + 1e-9)
        approach = np.linalg.norm(behind - state.tip[:, :2], axis=1)
        return self.success(state) - 5 * distance - 5 * approach * (distance > NEAR)

    def success(self, state):
        return np.linalg.norm(state.goal - block_of(state), axis=1) < NEAR


def bearings(state):
    """The way from the block to the target and to the tip, and from each node to the tip."""
    to_tip = state.tip[:, None, :2] - state.xpos[:, state.links, :2]
    from_block = np.hstack([state.goal, state.tip[:, :2]]) - np.tile(block_of(state), 2)
    return np.dstack([to_tip, np.repeat(from_block[:, None], len(state.links), axis=1)])


TRAINED = [(0.25, 0.25), (0.3, 0.22), (0.22, 0.3), (0.18, 0.18, 0.18), (0.22, 0.2, 0.14)]
UNSEEN = [(0.28, 0.27), (0.2, 0.16, 0.2)]


def main(steps=1e6, out="runs/push", seed=0, episodes=100, **keywords):
    run = gnnpolicy.train(
        [arm(*lengths) for lengths in TRAINED],
        task=Push,
        features=[bearings],
        steps=float(steps),
        seed=seed,
        out=out,
        resume=True,
        config={"task.length": 100, "body.dt": 0.04},
        **keywords,
    )
    arms = [arm(*lengths) for lengths in TRAINED + UNSEEN]
    return gnnpolicy.evaluate(run, arms, task=Push, episodes=episodes)


if __name__ == "__main__":
    for row in main(*sys.argv[1:]):
        print(f"{row['body']}: {row['success_rate']:.0%}")
