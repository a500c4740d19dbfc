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
OPTIONAL = ("style", "heights", "held")
NAMES = (*SENSORS, *OPTIONAL, "root_quat_xyzw", "goal", "last_ctrl", "state")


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
        self.update(self.about["home"] | {"heights": None})
        self._unmeasured = self.inputs.keys() & SENSORS

    def update(self, values):
        """Set inputs by name. A sensor that this policy does not read is passed over.

        `root_quat` has w first. Give a quaternion with w last, as ROS has it, as `root_quat_xyzw`.
        `style` and `held` may be dicts by name. `heights` of None make the next step blind.
        """
        for name, value in values.items():
            if name not in NAMES:
                raise ValueError(f"There is no input {name!r}. The names are {', '.join(NAMES)}.")
            if name in OPTIONAL and name not in self.inputs and value is not None:
                raise ValueError(f"This file takes no {name}. Export it with --inputs {name}.")
            if name in OPTIONAL and name in self.inputs:
                value = self._as_numbers(name, value)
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

    def _as_numbers(self, name, value):
        """Turn None or a dict into an optional input. What a dict leaves out is as at home."""
        if name == "heights":
            return np.full(self.inputs[name].shape, np.nan) if value is None else value
        if value is not None and not isinstance(value, dict):
            return value
        keys = self.about["style"]["names"] if name == "style" else self.about["held"]["joint"]
        entries = dict(zip(keys, self.about["home"][name], strict=True))
        for key, entry in (value or {}).items():
            if key not in keys:
                raise ValueError(f"{name} has no {key!r}. It has {', '.join(keys)}.")
            entries[key] = self._style_number(key, entry) if name == "style" else entry
        return list(entries.values())

    def _style_number(self, key, entry):
        gaits = self.about["style"]["gaits"]
        if entry in (None, "auto"):
            return 0
        if key == "gait" and entry not in gaits:
            raise ValueError(f"There is no gait {entry!r}. This robot has {['auto', *gaits]}.")
        return gaits.index(entry) if key == "gait" else entry

    def act(self, measured):
        """Return the controls. Call it every `about["dt"]` seconds, with every sensor's reading."""
        self.update(measured)
        if self._unmeasured:
            raise ValueError(f"Each step needs a reading of {', '.join(sorted(self._unmeasured))}.")
        ctrl, *state = self.session.run(None, self.inputs)
        self.update({"last_ctrl": ctrl, "state": state, "heights": None})  # a scan goes stale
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
