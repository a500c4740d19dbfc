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


class Driver:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # quickest, for so small a network
        self.session = onnxruntime.InferenceSession(file, options)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.about = {key: json.loads(text) for key, text in metadata.items()}
        inputs = self.session.get_inputs()
        self.inputs = {one.name: np.zeros(one.shape, np.float32) for one in inputs}
        self.update(self.about["home"])

    def update(self, values):
        for name in self.inputs.keys() & values.keys():
            self.inputs[name][:] = values[name]

    def act(self, measured):
        """Return the controls. Call it every `about["dt"]` seconds."""
        self.update(measured)
        ctrl, *state = self.session.run(None, self.inputs)
        self.update({"last_ctrl": ctrl, "state": state and state[0]})
        return ctrl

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
