"""How a robot is written down does not change its torques, whatever the weights."""

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import case, features_of, random_policy, random_state

import gnnpolicy
from gnnpolicy.robots.descriptors import describe_actions, describe_nodes

seeds = st.integers(0, 2**31)
JOINT = mujoco.mjtJoint
TYPES = {"hinge": JOINT.mjJNT_HINGE, "slide": JOINT.mjJNT_SLIDE, "ball": JOINT.mjJNT_BALL}
STACKS = [[], ["hinge"], ["hinge"], ["slide"], ["ball"], ["hinge", "hinge"], ["slide", "ball"]]


def random_quaternion(rng):
    quaternion = rng.normal(size=4)
    return quaternion / np.linalg.norm(quaternion)


def matrix(quaternion):
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, quaternion)
    return rotation.reshape(3, 3)


def quaternion_of(rotation):
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, rotation.flatten())
    return quaternion


def random_robot(seed):
    """Describe a robot physically: every point and vector is in the world, at home."""
    rng = np.random.default_rng(seed)
    links = []
    for index in range(rng.integers(3, 8)):
        stack = [] if index == 0 else ["hinge"] if index == 1 else STACKS[rng.integers(len(STACKS))]
        joints = [
            {
                "id": f"{index}.{k}",
                "type": kind,
                "anchor": rng.normal(size=3) * 0.3,
                "axis": rng.normal(size=3),
                "limit": rng.choice([0, 0.8]),
                "gears": rng.normal(size=(3 if kind == "ball" else 1, 3)) * 5,
                "driven": index == 1 or rng.random() < 0.8,
                "servo": kind != "ball" and rng.random() < 0.3,
            }
            for k, kind in enumerate(stack)
        ]
        parent = rng.integers(index) if index else None
        ends = rng.normal(size=(2, 3)) * 0.3
        links.append({"parent": parent, "ends": ends, "joints": joints, "push": rng.normal(size=3)})
    return {"links": links, "free": rng.random() < 0.7}


def spell(robot, seed, *, rename=False, reorder=False, reframe=False, move=False):
    """Write the robot as a spec. Return it, and each joint's name and body frame."""
    rng, links = np.random.default_rng(seed), robot["links"]
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    shift = rng.normal(size=3) * 5 if move else np.zeros(3)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], pos=shift - [0, 0, 2])
    names, frames, motors, hinges = {}, {}, [], {}

    def name_for(identity):
        names[identity] = f"é {rng.integers(1e9)}" if rename else identity
        return names[identity]

    def add(index, parent, parent_origin, parent_frame):
        link = links[index]
        origin = (rng.normal(size=3) if reframe else link["ends"][0]) + shift
        frame = matrix(random_quaternion(rng)) if reframe else np.eye(3)
        body = parent.add_body(
            pos=parent_frame.T @ (origin - parent_origin),
            quat=quaternion_of(parent_frame.T @ frame),
        )
        ends = (link["ends"] + shift - origin) @ frame
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_CAPSULE, size=[0.04, 0, 0], fromto=ends.ravel())
        if index == 0 and robot["free"]:
            body.add_freejoint()
        if index == 1:
            body.add_site(name=name_for("site"), pos=ends[1])
            gear = [*frame.T @ link["push"], 0, 0, 0]
            motors.append((names["site"], mujoco.mjtTrn.mjTRN_SITE, gear, False))
        for joint in link["joints"]:
            name, frames[joint["id"]] = name_for(joint["id"]), frame
            body.add_joint(
                name=name,
                type=TYPES[joint["type"]],
                pos=frame.T @ (joint["anchor"] + shift - origin),
                axis=frame.T @ joint["axis"],
                range=[0 if joint["type"] == "ball" else -joint["limit"], joint["limit"]],
                armature=0.01,
            )
            if joint["type"] == "hinge":
                hinges[joint["id"]] = name
            for gear in joint["gears"] if joint["driven"] else []:
                gear = frame.T @ gear if joint["type"] == "ball" else [gear[0], 0, 0]
                motors.append((name, mujoco.mjtTrn.mjTRN_JOINT, [*gear, 0, 0, 0], joint["servo"]))
        children = [i for i, other in enumerate(links) if other["parent"] == index]
        for child in rng.permutation(children) if reorder else children:
            add(child, body, origin, frame)

    add(0, spec.worldbody, np.zeros(3), np.eye(3))
    if len(hinges) > 1:
        tendon = spec.add_tendon(name=name_for("tendon"))
        for identity, coefficient in zip(sorted(hinges), (1.0, -0.5), strict=False):
            tendon.wrap_joint(hinges[identity], coefficient)
        motors.append((names["tendon"], mujoco.mjtTrn.mjTRN_TENDON, [2, 0, 0, 0, 0, 0], False))
    for index in rng.permutation(len(motors)) if reorder else range(len(motors)):
        target, kind, gear, servo = motors[index]
        motor = spec.add_actuator(target=target, trntype=kind, gear=gear, ctrlrange=[-1, 1])
        if servo:
            motor.set_to_position(kp=3)
    return spec, {identity: (names[identity], frames[identity]) for identity in frames}


def torques(policy, robot, spec, joints, seed, turn=0.0):
    """Put the robot in a physical state drawn from `seed`, act, and return each joint's torque."""
    rng = np.random.default_rng(seed)
    controller = policy.bind(spec)
    model, data = controller.model, mujoco.MjData(controller.model)
    controller.reset(data)
    yaw = matrix(np.array([np.cos(turn / 2), 0, 0, np.sin(turn / 2)]))
    if robot["free"]:
        tilt, home = matrix(random_quaternion(rng)), data.xmat[1].reshape(3, 3).copy()
        arm = yaw @ tilt @ (data.qpos[:3] - data.xipos[1])
        spin, flow = yaw @ rng.normal(size=3), yaw @ rng.normal(size=3)
        data.qpos[:7] = [*data.xipos[1] + arm, *quaternion_of(yaw @ tilt @ home)]
        data.qvel[:6] = [*flow + np.cross(spin, arm), *(yaw @ tilt @ home).T @ spin]
    for identity in sorted(joints):
        name, frame = joints[identity]
        joint = data.joint(name)
        if len(joint.qpos) == 4:
            joint.qpos = quaternion_of(frame.T @ matrix(random_quaternion(rng)) @ frame)
            joint.qvel = frame.T @ rng.normal(size=3)
        else:
            joint.qpos, joint.qvel = rng.uniform(-0.5, 0.5, 2)
    data.ctrl[:] = controller.act(data, goal=0.4 + turn if robot["free"] else None)
    mujoco.mj_forward(model, data)
    forces = [(data.joint(joints[i][0]).qfrc_actuator, joints[i][1]) for i in sorted(joints)]
    return np.concatenate([frame @ f if len(f) == 3 else f for f, frame in forces])


@pytest.mark.parametrize("changes", ["rename", "reorder", "reframe", "move", "all"])
@given(seeds)
def test_respelling_leaves_every_torque_unchanged(changes, seed):
    robot, policy = random_robot(seed), random_policy(seed)
    flags = ["rename", "reorder", "reframe", "move"] if changes == "all" else [changes]
    plain = torques(policy, robot, *spell(robot, seed), seed)
    respelled = torques(policy, robot, *spell(robot, seed, **dict.fromkeys(flags, True)), seed)
    assert np.abs(plain).max() > 1e-3
    assert np.allclose(respelled, plain, atol=1e-3)


@given(seeds, st.floats(-3, 3))
def test_turning_the_state_with_its_goal_leaves_every_torque_unchanged(seed, turn):
    robot, policy = random_robot(seed) | {"free": True}, random_policy(seed)
    spelled = spell(robot, seed, reframe=True)
    plain = torques(policy, robot, *spelled, seed)
    assert np.allclose(torques(policy, robot, *spelled, seed, turn), plain, atol=1e-3)


def test_the_torques_do_depend_on_the_state():
    robot, policy = random_robot(0), random_policy(0)
    first, second = (torques(policy, robot, *spell(robot, 0), seed) for seed in (0, 1))
    assert np.abs(first - second).max() > 0.02


def test_a_robot_drawn_facing_y_reads_the_same_with_body_forward():
    spec = mujoco.MjSpec.from_file(str(case(1)))
    plain = gnnpolicy.load_body(spec)
    spec.body("trunk").quat = [1, 0, 0, 1]
    turned = gnnpolicy.load_body(spec, config={"body": {"forward": "+y"}})
    assert np.allclose(describe_nodes(turned), describe_nodes(plain), atol=1e-9)
    assert np.allclose(describe_actions(turned), describe_actions(plain), atol=1e-9)
    controllers = [random_policy().bind(body) for body in (plain, turned)]
    datas = [mujoco.MjData(controller.model) for controller in controllers]
    assert np.allclose(*[c.act(d) for c, d in zip(controllers, datas, strict=True)], atol=1e-5)


@pytest.mark.parametrize("number", [1, 3])
def test_removing_names_changes_no_feature(number):
    spec = mujoco.MjSpec.from_file(str(case(number)))
    named = gnnpolicy.load_body(spec)
    targets = {motor.target for motor in spec.actuators}
    for element in [*spec.bodies[1:], *spec.geoms, *spec.actuators, *spec.joints]:
        if not (isinstance(element, mujoco.MjsJoint) and element.name in targets):
            element.name = ""
    bare = gnnpolicy.load_body(spec)
    assert np.array_equal(describe_nodes(bare), describe_nodes(named))
    assert np.array_equal(*(features_of(body, random_state(body)) for body in (bare, named)))


def test_walker2ds_twin_legs_do_not_move_as_one():
    controller = random_policy().bind("Walker2d-v5")
    ctrl = controller.act(mujoco.MjData(controller.model))
    assert np.abs(ctrl[:3] - ctrl[3:]).max() > 1e-3
