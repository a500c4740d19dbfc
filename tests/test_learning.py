"""The two main jobs really work, through the public API, on a robot small enough to be quick."""

import mujoco
import numpy as np
from support import LEARNS

import gnnpolicy

LEG = """
<body pos="{x} 0 0">
  <joint name="{name}_hip" class="leg"/><geom fromto="0 0 0 {bend} 0 -0.1"/>
  <body pos="{bend} 0 -0.1">
    <joint name="{name}_knee" class="leg"/><geom fromto="0 0 0 {back} 0 -0.1"/>
  </body>
</body>"""
ROBOT = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.025"/><joint axis="0 1 0"/>
    <position kp="15" ctrlrange="-{swing} {swing}"/>
    <default class="leg"><joint range="-40 40" damping="0.4"/></default>
  </default>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <body pos="0 0 0.23">
      <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/><joint/>
      <geom fromto="-0.4 0 0 0.4 0 0"/>{rear}{front}
    </body>
  </worldbody>
  <actuator>
    <position joint="rear_hip"/><position joint="rear_knee"/>
    <position joint="front_hip"/><position joint="front_knee"/>
  </actuator>
</mujoco>"""
# Long control steps, a short view and large updates find a gait in few steps.
HASTY = LEARNS | {
    "body.dt": 0.1,
    "body.servo.span": 0.7,
    "task.length": 90,
    "task.smooth_weight": 0,
    "task.energy_weight": 0,
    "learner.gamma": 0.8,
    "learner.gae_lambda": 0.8,
    "learner.entropy_weight": 0,
    "learner.kl_target": 0.1,
    "learner.lr": 6e-3,
}


def robot(swing=0.7):
    """Return a planar trunk on two bent legs, whose servos turn `swing` radians either way."""
    rear = LEG.format(name="rear", x=-0.4, bend=-0.1, back=0.1)
    front = LEG.format(name="front", x=0.4, bend=0.1, back=-0.1)
    return mujoco.MjSpec.from_string(ROBOT.format(swing=swing, rear=rear, front=front))


def speed_when_asked(controller, speed):
    """Return the m/s that a plain MuJoCo loop measures over 3 s, after 1 s to get going."""
    model, data, places = controller.model, mujoco.MjData(controller.model), []
    controller.reset(data)
    for seconds in (1, 3):
        for _ in range(round(seconds / controller.dt)):
            data.ctrl[:] = controller.act(data, goal=(speed, 0, 0))
            mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        places.append(data.joint("x").qpos[0])
    return (places[1] - places[0]) / 3


def test_a_legged_robot_learns_to_walk_at_the_speed_asked():
    config = HASTY | {"task.max_speed": 1.5}
    controller = gnnpolicy.train(robot(), task="walk", steps=28_000, config=config).policy.bind()
    asked = np.array([0, 0.6, 1.2])
    made = np.array([speed_when_asked(controller, speed) for speed in asked])
    # Standing still misses by 1.8 in all, and ignoring the command by at least 1.2.
    assert np.abs(made - asked).sum() < 0.9


class Swings:
    """The same robot with any swing. The first ones can take only tiny steps."""

    def sample(self, rng):
        return rng.uniform(0.1, 0.15)

    def mutate(self, genome, rng):
        return float(np.clip(genome * np.exp(rng.normal(0, 0.6)), 0.05, 0.7))

    def build(self, genome):
        return robot(genome)


def distance(genome, result):
    return result["distance"]


def test_a_search_finds_a_body_that_goes_further_than_its_first_ones():
    # With episodes this long the final affords only one, so it drops nobody for the timestep.
    config = HASTY | {"task.length": 250}
    config |= {"search.population": 8, "search.updates": 1, "search.islands": 1}
    run = gnnpolicy.evolve(Swings(), fitness=distance, steps=14_000, config=config)
    # One policy drives both bodies for 5 s, so the gap between them is the search's own work.
    rows = gnnpolicy.evaluate(run, [run.best.file, robot(swing=0.15)], config={"task.length": 50})
    winner, first = (row["distance"] for row in rows)
    assert winner > 2 and winner > 1.5 * first
