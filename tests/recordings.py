"""Recordings of a robot in MuJoCo whose drivers have known faults, in the runtime's format."""

import copy
import json
from functools import cache
from pathlib import Path

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation
from support import DEMO

import gnnpolicy

DT = 0.02
KP = 12.0
KD = 0.3
TORQUE = 8.0
TRUTH = {"latency": 0.017, "strength": 0.8, "friction": 0.05, "damping": 0.04, "inertia": 0.004}


@cache
def body_of(source=DEMO):
    return gnnpolicy.load_body(source, config={"body.servo.motors": True})


def names_of(body):
    return [body.model.joint(joint).name for joint in body.robot.joints]


@cache
def _simulate(source, hanging, columns, signs, zeros, seconds):
    """Joint i's driver answers at `columns[i]`, and reads `signs[i] * angle + zeros[i]`."""
    body = body_of(source)
    model = copy.copy(body.model)
    model.opt.timestep = 0.001
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION.value
    qpos = model.jnt_qposadr[list(body.robot.joints)]
    dofs = model.jnt_dofadr[list(body.robot.joints)]
    model.dof_frictionloss[dofs] = TRUTH["friction"]
    model.dof_damping[dofs] = TRUTH["damping"]
    model.dof_dampingpoly[dofs] = 0
    model.dof_armature[dofs] = TRUTH["inertia"]
    data = mujoco.MjData(model)
    body.put_home(data)
    if hanging:  # on a stand, which is an inertia so great that nothing moves it
        model.dof_armature[:6] = 1e9
        data.qpos[2] += 1
    home = data.qpos[qpos]
    rng = np.random.default_rng(0)
    rates = rng.uniform(5, 16, len(home))
    joint_at = np.argsort(columns)
    signs = np.array(signs)
    sent = []
    rows = []
    for tick in range(round(1000 * seconds)):
        position = (signs * data.qpos[qpos] + zeros)[joint_at]
        speed = (signs * data.qvel[dofs])[joint_at]
        if tick % round(1000 * DT) == 0:
            sent.append(home + (0.3 if hanging else 0.2) * np.sin(rates * tick / 1000))
            imu = [*data.qpos[3:7], *data.qvel[3:6]] if body.robot.mobile else np.eye(7)[0]
            rows.append(np.r_[tick / 1000, position, speed, imu, sent[-1]])
        target = sent[max(tick - round(1000 * TRUTH["latency"]), 0) // round(1000 * DT)]
        torque = (KP * (target - position) - KD * speed).clip(-TORQUE, TORQUE)
        data.qfrc_applied[dofs] = TRUTH["strength"] * signs * torque[list(columns)]
        mujoco.mj_step(model, data)
    return np.array(rows)


def simulate(source=DEMO, hanging=False, swap=(), reverse=(), zeros=None, imu=(0, 0, 0), seconds=3):
    """Return a recording's columns by name. Joints are given by place, and the IMU in degrees."""
    count = len(body_of(source).robot.joints)
    columns = np.arange(count)
    columns[list(swap)] = np.roll(swap, -1)
    signs = tuple(-1 if joint in reverse else 1 for joint in range(count))
    offsets = tuple((zeros or {}).get(joint, 0.0) for joint in range(count))
    table = _simulate(source, hanging, tuple(columns), signs, offsets, seconds).copy()
    names = ["time", "joint_pos", "joint_vel", "root_quat", "root_gyro", "ctrl"]
    parts = dict(zip(names, np.split(table, np.cumsum([1, count, count, 4, 3]), 1), strict=True))
    mount = Rotation.from_rotvec(imu, degrees=True)
    attitude = Rotation.from_quat(parts["root_quat"], scalar_first=True) * mount
    parts["root_quat"] = attitude.as_quat(scalar_first=True)
    parts["root_gyro"] = mount.inv().apply(parts["root_gyro"])
    return parts


def write(columns, file="run.csv", source=DEMO, about=None, **header):
    """Write columns as a recording. `about` changes its metadata."""
    joints = names_of(body_of(source))
    gains = {"kp": KP, "kd": KD, "torque": TORQUE}
    servos = {"joint": joints} | {name: [gain] * len(joints) for name, gain in gains.items()}
    metadata = {"joints": joints, "servos": servos, "dt": DT} | (about or {})
    title = {"format": "gnnpolicy recording", "version": 1, "about": metadata, **header}
    names = [f"{name}.{place}" for name in columns for place in range(columns[name].shape[1])]
    heading = f"# {json.dumps(title)}\n{','.join(names)}"
    np.savetxt(file, np.hstack(list(columns.values())), "%.9g", ",", header=heading, comments="")
    return Path(file)
