"""Try an exported file with MuJoCo in place of the hardware. Only this module needs MuJoCo."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gnnpolicy_runtime.driver import Driver
from gnnpolicy_runtime.names import Metadata
from gnnpolicy_runtime.wiring import takes_speed

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

_STAND_INERTIA = 1e7
"""Of a stand that holds the root, in robots' masses. It sinks by 0.5 mm in half a minute."""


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


class SimulatedRobot:
    """The prepared body of an exported file, with perfect sensors. It begins in its home pose.

    Args:
        file: the ONNX file. Its prepared body lies beside it.
        hanging: whether the root is held still, with the feet well above the floor.
    """

    def __init__(self, file: str | os.PathLike[str], *, hanging: bool = False) -> None:
        import mujoco

        self._about = Driver(file).about
        where = self._about["mujoco"]
        body_file = Path(file).with_name(self._about["body_file"])
        self.model = mujoco.MjSpec.from_file(str(body_file)).compile()
        self.data = mujoco.MjData(self.model)
        for name, values in where["home"].items():
            getattr(self.data, name)[:] = values
        if hanging:
            self._hang()

    def _hang(self) -> None:
        import mujoco

        model = self.model
        root = model.body(self._about["mujoco"]["root"])
        joint = root.jntadr[0]
        if joint < 0 or model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_FREE.value:
            raise ValueError("Only a robot with a free root can hang. Leave `hanging` out.")
        height = model.jnt_qposadr[joint] + 2
        self.data.qpos[height] += self.data.qpos[height] - self._about["mujoco"]["floor"]
        dofs = root.dofadr[0] + np.arange(6)
        model.dof_armature[dofs] = _STAND_INERTIA * model.body_subtreemass[root.id]

    @property
    def time(self) -> float:
        """The simulation's seconds."""
        return self.data.time

    def read(self) -> dict[str, np.ndarray]:
        """Return the sensors' readings, by the names that `Driver.act` takes."""
        return measure(self.model, self.data, self._about)

    def send(
        self, ctrl: np.ndarray, kp: np.ndarray | None = None, kd: np.ndarray | None = None
    ) -> None:
        """Hold these controls, in the file's order, for one period. Gains default to the file's."""
        import mujoco

        for _ in range(round(self._about["dt"] / self.model.opt.timestep)):
            self.data.ctrl[:] = ctrl if kp is None or kd is None else self._equivalent(ctrl, kp, kd)
            mujoco.mj_step(self.model, self.data)

    def _equivalent(self, targets: np.ndarray, kp: np.ndarray, kd: np.ndarray) -> np.ndarray:
        """Return the targets at which the model's own servos give the torques of those gains."""
        about = self._about
        servos = about["servos"]
        joints = [about["joints"].index(name) for name in servos["joint"]]
        position = self.data.qpos[about["mujoco"]["qpos"]][joints]
        speed = self.data.qvel[about["mujoco"]["qvel"]][joints]
        is_wheel = takes_speed(about)
        torque = kp * (targets - position) - (kd - servos["kd"]) * speed
        return np.where(is_wheel, targets, position + torque / np.where(is_wheel, 1, servos["kp"]))


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m gnnpolicy_runtime", description=__doc__)
    parser.add_argument("file", type=Path, help="an .onnx file, with its prepared body beside it")
    parser.add_argument("goal", type=float, nargs="*", help="for walking: vx, vy and yaw rate")
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--record", metavar="FILE", help="a new .csv file for each step's numbers")
    flags = parser.parse_args(words)
    try:
        robot = SimulatedRobot(flags.file)
        with Driver(flags.file, record=flags.record) as driver:
            driver.update({"goal": flags.goal} if flags.goal else {})
            driver.update({"mode": "walk"} if "mode" in driver.inputs else {})
            for _ in range(round(flags.seconds / driver.about["dt"])):
                ctrl = driver.act(robot.read(), robot.time)
                robot.send(ctrl, driver.outputs.get("kp"), driver.outputs.get("kd"))
    except ValueError as error:
        parser.error(str(error))
    except ImportError as error:
        parser.error(f"This needs {error.name}. Run: pip install {error.name}")
    position = robot.data.xpos[driver.about["mujoco"]["root"]]
    print(f"After {flags.seconds:g} s the root is at", position.round(2))
