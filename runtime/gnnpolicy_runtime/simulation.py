"""Try an exported file with MuJoCo in place of the hardware. Only this module needs MuJoCo."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnnpolicy_runtime.driver import Driver
from gnnpolicy_runtime.names import Metadata

if TYPE_CHECKING:
    from mujoco import MjData, MjModel


def measure(model: "MjModel", data: "MjData", about: Metadata) -> dict[str, np.ndarray]:
    """Return what perfect sensors would read on the prepared body."""
    import mujoco

    mujoco.mj_forward(model, data)
    where = about["mujoco"]
    root = data.body(where["root"])
    velocity = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, root.id, velocity, 0)
    readings = {
        "joint_pos": data.qpos[where["qpos"]],
        "joint_vel": data.qvel[where["qvel"]],
        "root_quat": root.xquat,
        "root_gyro": velocity[:3] @ root.xmat.reshape(3, 3),
        "root_linvel": velocity[3:],
        "root_height": root.xpos[2] - where["floor"],
        "actuator_act": data.act,
        "actuator_pos": data.actuator_length,
        "actuator_vel": data.actuator_velocity,
    }
    if imu := about.get("imu"):
        attitude = np.zeros(4)
        axes = np.zeros(9)
        mujoco.mju_mulQuat(attitude, data.xquat[imu["body"]], np.array(imu["quat"], float))
        mujoco.mju_quat2Mat(axes, attitude)
        spin = data.cvel[imu["body"], :3] @ axes.reshape(3, 3)
        readings |= zip(imu["inputs"], (attitude, spin), strict=True)
    return readings


def simulate(driver: Driver, body_file: Path, seconds: float) -> np.ndarray:
    """Drive the prepared body from its home pose. Return where its root ends up, in m."""
    import mujoco

    about = driver.about
    model = mujoco.MjSpec.from_file(str(body_file)).compile()
    data = mujoco.MjData(model)
    for name, values in about["mujoco"]["home"].items():
        getattr(data, name)[:] = values
    if "mode" in driver.inputs:
        driver.update({"mode": "walk"})
    for step in range(round(seconds / about["dt"])):
        data.ctrl[:] = driver.act(measure(model, data, about), time=step * about["dt"])
        mujoco.mj_step(model, data, round(about["dt"] / model.opt.timestep))
    return data.xpos[about["mujoco"]["root"]]


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m gnnpolicy_runtime", description=__doc__)
    parser.add_argument("file", type=Path, help="an .onnx file, with its prepared body beside it")
    parser.add_argument("goal", type=float, nargs="*", help="for walking: vx, vy and yaw rate")
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--record", metavar="FILE", help="a new .csv file for each step's numbers")
    flags = parser.parse_args(words)
    try:
        with Driver(flags.file, record=flags.record) as driver:
            driver.update({"goal": flags.goal} if flags.goal else {})
            body_file = flags.file.with_name(driver.about["body_file"])
            position = simulate(driver, body_file, flags.seconds)
    except ValueError as error:
        parser.error(str(error))
    except ImportError as error:
        parser.error(f"This needs {error.name}. Run: pip install {error.name}")
    print(f"After {flags.seconds:g} s the root is at", position.round(2))
