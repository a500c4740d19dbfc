"""Drive a robot with an exported policy, without torch or gnnpolicy: `python drive.py walk.onnx`.

A robot needs only `Driver`. Below it MuJoCo stands in for the hardware, and `measure` for the
encoders and the IMU.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

SENSORS = (
    "joint_pos",
    "joint_vel",
    "root_quat",
    "root_gyro",
    "root_linvel",
    "root_height",
    "actuator_act",
    "actuator_pos",
    "actuator_vel",
)
NAMES = (*SENSORS, "root_quat_xyzw", "goal", "last_ctrl", "state")


class Driver:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # quickest, for so small a network
        self.session = onnxruntime.InferenceSession(file, options)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = {key: json.loads(text) for key, text in metadata.items()}
        self.inputs = {
            tensor.name: np.zeros(tensor.shape, np.float32) for tensor in self.session.get_inputs()
        }
        self._unmeasured = set()
        self.update(self.about["home"])
        self._unmeasured = self.inputs.keys() & SENSORS

    def update(self, values):
        """Set inputs by name. A sensor that this policy does not read is passed over.

        `root_quat` has w first. Give a quaternion with w last, as ROS has it, as `root_quat_xyzw`.
        """
        for name, value in values.items():
            if name not in NAMES:
                raise ValueError(f"There is no input {name!r}. The names are {', '.join(NAMES)}.")
            numbers = np.array(value, float).ravel()
            if name == "root_quat_xyzw":
                name = "root_quat"
                numbers = np.roll(numbers, 1)
            if name not in self.inputs:
                continue
            target = self.inputs[name]
            if numbers.size != target.size:
                raise ValueError(f"{name} takes {target.size} numbers, and got {numbers.size}.")
            if name == "joint_pos":  # float32 is too coarse for the angle after many turns
                wheels = self.about.get("wheels", [])
                numbers[wheels] = (numbers[wheels] + np.pi) % (2 * np.pi) - np.pi
            target.flat = numbers
            self._unmeasured.discard(name)

    def act(self, measured):
        """Return the controls. Call it every `about["dt"]` seconds, with every sensor's reading."""
        self.update(measured)
        if self._unmeasured:
            raise ValueError(f"Each step needs a reading of {', '.join(sorted(self._unmeasured))}.")
        ctrl, *state = self.session.run(None, self.inputs)
        self.update({"last_ctrl": ctrl, "state": state})
        self._unmeasured = self.inputs.keys() & SENSORS
        return ctrl

    def up(self):
        """Return the world's up in the root link's frame, by the latest quaternion.

        It is for checking the IMU by hand: the side of the robot that you lift gets positive.
        """
        w, x, y, z = self.inputs["root_quat"]
        return np.array([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])

    def torques(self, targets, position, speed):
        """The PD loop, for motors that have none. Call it as often as you can, such as at 1 kHz.

        Each array is in the order of `about["servos"]["joint"]`. The targets are `act`'s latest.
        """
        servos = self.about["servos"]
        limit = np.array([np.inf if most is None else most for most in servos["torque"]])
        torque = servos["kp"] * (targets - position) - servos["kd"] * speed
        return torque.clip(-limit, limit)


def measure(model, data, about):
    import mujoco

    mujoco.mj_forward(model, data)
    where, velocity = about["mujoco"], np.zeros(6)
    root = data.body(where["root"])
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, root.id, velocity, 0)
    return {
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


def main(file, *goal):
    import mujoco

    driver = Driver(file)
    about = driver.about
    model = mujoco.MjSpec.from_file(str(Path(file).with_name(about["body_file"]))).compile()
    data = mujoco.MjData(model)
    for name, values in about["mujoco"]["home"].items():
        getattr(data, name)[:] = values
    if goal:
        driver.update({"goal": [float(number) for number in goal]})
    while data.time < 5:
        data.ctrl[:] = driver.act(measure(model, data, about))
        mujoco.mj_step(model, data, round(about["dt"] / model.opt.timestep))
    print("After 5 s the root is at", data.xpos[about["mujoco"]["root"]].round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
