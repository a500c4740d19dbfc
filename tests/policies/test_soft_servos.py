"""A limb policy's target may pass a joint's limit, as far as a soft servo needs."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from disguise import PLAIN, disguised
from support import DEMO

import gnnpolicy
from gnnpolicy.robots.legs.leg_model import leg_model
from gnnpolicy.runs.bodies import store


def load(source, kp=0.0):
    return gnnpolicy.load_body(source, config={"body.servo.motors": True, "body.servo.kp": kp})


def usual_kp(body):
    return 1.3 * body.mass * 9.81 * body.leg_length


def quadruped(motors=False, range_share=1.0):
    """Return a robot with strong motors, or servos whose ranges are a share of their joints'."""
    spec = disguised(0, 0, **PLAIN | {"motors": motors, "keyframe": True}).spec
    for actuator in spec.actuators:
        if motors:
            actuator.gear[0] = 1000
        else:
            limits = spec.joint(actuator.target).range
            actuator.ctrlrange = limits.mean() + range_share * (limits - limits.mean())
            actuator.forcerange = [-1000, 1000]
    return spec


@pytest.mark.parametrize("motors", [False, True])
def test_a_servo_of_half_the_usual_stiffness_may_aim_twice_as_far(motors):
    spec = quadruped(motors)
    body = load(spec, kp=usual_kp(load(spec)) / 2)
    stored = store(body, Path("copy"), "walk", 0.02).load()
    for copy in (body, stored):
        assert leg_model(copy).overshoot == pytest.approx(np.full((4, 6), 0.5), abs=1e-3)
        model = copy.model
        data = mujoco.MjData(model)
        data.qpos[7:] = model.jnt_range[1:, 1] - 0.5
        data.ctrl[:] = model.jnt_range[1:, 1] + 0.5
        mujoco.mj_forward(model, data)
        assert data.actuator_force == pytest.approx([0.5 * usual_kp(copy)] * 12, rel=1e-3)


def test_a_weak_motor_needs_less():
    overshoot = leg_model(load(DEMO, kp=3)).overshoot
    config = {"body.servo": {"motors": True, "kp": 3, "torque": 2.1}}
    weak = leg_model(gnnpolicy.load_body(DEMO, config=config)).overshoot
    assert weak == pytest.approx(np.full((4, 6), 2.1 / 3 - 0.5))
    assert overshoot.min() > 0.7


def test_default_gains_and_a_files_own_ranges_allow_none():
    own_soft_servos = quadruped()
    for actuator in own_soft_servos.actuators:
        actuator.set_to_position(kp=5, kv=0.2)
    narrowed = quadruped(range_share=0.9)
    for body in (load(DEMO), load(own_soft_servos), load(narrowed, kp=5)):
        assert not leg_model(body).overshoot.any()
        assert body.model.actuator_ctrllimited.all()


def test_the_actions_of_a_joint_policy_keep_to_the_limits():
    body = gnnpolicy.load_body(DEMO, config={"body.servo": {"motors": True, "kp": 1, "span": 3}})
    assert not body.model.actuator_ctrllimited.any()
    assert np.c_[body.scaling.low, body.scaling.high] == pytest.approx(body.model.jnt_range[1:])


@pytest.mark.parametrize(("distance", "share"), [(0.6, 1), (0.25, 0.5), (0, 0), (-0.1, 0)])
def test_the_allowance_fades_as_a_joint_nears_its_limit(distance, share):
    """With so soft a servo, the target that carries the weight lies far beyond the knee's limit."""
    policy = gnnpolicy.load_run("locomotion").policy
    for parameter in policy.actor.parameters():
        parameter.detach().zero_()
    controller = policy.bind(load(DEMO, kp=0.2))
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    knee = model.joint("front_left_knee")
    opening = -np.sign(data.qpos[knee.qposadr[0]])
    limit = knee.range[int(opening > 0)]
    data.qpos[knee.qposadr[0]] = limit - opening * distance
    target = controller.act(data, goal=(0, 0, 0))[model.actuator(knee.name).id]
    assert opening * (target - limit) == pytest.approx(share, abs=1e-5)
