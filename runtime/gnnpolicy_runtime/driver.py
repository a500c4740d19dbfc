"""`Driver`: an exported policy between a robot's sensors and its motors."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gnnpolicy_runtime.deadlines import Deadlines
from gnnpolicy_runtime.names import (
    NAMES,
    OPTIONAL,
    SENSORS,
    W_LAST,
    Metadata,
    mode_number,
    optional_numbers,
)
from gnnpolicy_runtime.recording import Recorder
from gnnpolicy_runtime.wiring import Wiring, takes_speed

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_UNRECORDED = ("state", "last_ctrl", "heights")


class Driver:
    """Runs an ONNX file from `gnnpolicy export`. A mistake in a call raises `ValueError`.

    Args:
        file: the ONNX file.
        joints: the file's names of the joints, in the order in which the robot has them.
        signs: -1, by name, for each joint that turns the other way than in the file.
        zeros: by name, what a joint's encoder reads where the file's angle is 0.
        record: a new CSV file, to get a line for each step.

    Attributes:
        about: the file's metadata.
        inputs: with `outputs`, those of the latest step, by name.
        joints: the joints' names in the order of the readings. `motors` is that of the controls.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        *,
        joints: Sequence[str] | None = None,
        signs: Mapping[str, float] | None = None,
        zeros: Mapping[str, float] | None = None,
        record: str | os.PathLike[str] | None = None,
    ) -> None:
        self.session, self.about = _open(Path(file))
        self._wiring = Wiring(self.about, joints, signs or {}, zeros or {})
        self.joints = self._wiring.joints
        """The order of `joint_pos` and `joint_vel`."""
        self.motors = self._wiring.motors
        """The joints that the controls are for, in their order. Empty unless those are targets."""
        self.inputs = {
            tensor.name: np.zeros(tensor.shape, np.float32) for tensor in self.session.get_inputs()
        }
        """What the file gets at the next step."""
        self.outputs: dict[str, np.ndarray] = {}
        """What the latest step gave, in the robot's order, signs and zeros."""
        self._output_names = [tensor.name for tensor in self.session.get_outputs()]
        self._deadlines = Deadlines(self.about["dt"])
        self._wheels = np.array(self.about.get("wheels", []), int)
        servos = self.about.get("servos", {})
        self._servos = {
            name: self._wiring.by_motor(np.nan_to_num(np.array(servos[name], float), nan=np.inf))
            for name in servos.keys() & {"kp", "kd", "torque"}
        }
        self._takes_speed = self._wiring.by_motor(takes_speed(self.about))
        self.reset()
        self.session.run(None, self.inputs)  # the first run allocates, and would be late
        header = {"policy": Path(file).name, "about": self.about, "wiring": self._wiring.describe()}
        self._recorder = None if record is None else Recorder(record, header)

    @property
    def late(self) -> bool:
        """Whether the latest step missed its deadline."""
        return self._deadlines.late

    @property
    def missed(self) -> int:
        """How many steps have missed their deadlines."""
        return self._deadlines.missed

    @property
    def status(self) -> list[str]:
        """The names of what was wrong at the latest step: none, if it was healthy."""
        bits = int(self.outputs.get("status", [0])[0])
        return [name for name, bit in self.about.get("status", {}).items() if bits & bit]

    @property
    def mode(self) -> str:
        """The name of the mode that the robot is in, which can differ from the one asked for."""
        if "modes" not in self.about:
            return "walk"
        names = {number: name for name, number in self.about["modes"].items()}
        return names[int(self.outputs.get("actual_mode", [0])[0])]

    def reset(self) -> None:
        """Begin afresh: clear the policy's memory, and forget the goal and the other commands."""
        home = self.about["home"]
        self._readings = {
            name: np.array(home[name], float).ravel() for name in self.inputs if name in home
        }
        for name, tensor in self.inputs.items():
            tensor.flat[:] = self._readings.get(name, 0.0)
        self.outputs = {}
        self._expire()
        self._deadlines.restart()

    def _expire(self) -> None:
        """Forget what holds for just one step."""
        self._unmeasured = self.inputs.keys() & SENSORS
        self._readings.pop("joint_torque", None)
        if "heights" in self.inputs:
            self.inputs["heights"].fill(np.nan)

    def update(self, values: Mapping[str, Any]) -> None:
        """Set inputs by name: all of them, or none if one is refused.

        A sensor that this policy does not read is passed over. `imu_quat` has w first, and
        `imu_quat_xyzw` has it last. `mode` may be a name, and `style` and `held` dicts by name.
        """
        # A reading that is not finite in float32 is for the file's guards to deal with.
        with np.errstate(all="ignore"):
            readings = dict(filter(None, map(self._checked, values, values.values())))
            self._readings |= readings
            for name in readings.keys() & self.inputs.keys():
                self.inputs[name].flat[:] = readings[name]
            if self._wheels.size and "joint_pos" in readings:  # float32 is coarse after many turns
                angles = readings["joint_pos"][self._wheels]
                self.inputs["joint_pos"][self._wheels] = (angles + np.pi) % (2 * np.pi) - np.pi
        self._unmeasured -= readings.keys()

    def _checked(self, given_name: str, value: Any) -> tuple[str, np.ndarray] | None:
        """Return an input's name and numbers as the file has them, unless it is passed over."""
        if given_name not in NAMES:
            raise ValueError(f"There is no input {given_name!r}. The names are {', '.join(NAMES)}.")
        name = given_name.removesuffix("_xyzw")
        if name not in self.inputs:  # an IMU with the root link's axes goes by the root's name
            name = name.replace("imu_", "root_")
        tensor = self.inputs.get("joint_vel" if name == "joint_torque" else name)
        if tensor is None:
            if name in (*OPTIONAL, "mode") and value is not None:
                raise ValueError(f"This file takes no {name}. Export it with --inputs {name}.")
            return None
        if name in OPTIONAL:
            value = optional_numbers(self.about, name, value)
        elif name == "mode":
            value = mode_number(self.about, value)
        try:
            numbers = np.array(value, float).ravel()
        except (TypeError, ValueError) as error:
            raise ValueError(f"{given_name} takes numbers, and got {value!r:.80}.") from error
        if numbers.size != tensor.size:
            raise ValueError(f"{given_name} takes {tensor.size} numbers, and got {numbers.size}.")
        if given_name in W_LAST:
            numbers = numbers[[3, 0, 1, 2]]
        return name, self._wiring.to_file(name, numbers)

    def act(self, measured: Mapping[str, Any], time: float | None = None) -> np.ndarray:
        """Return the controls. Call it every `about["dt"]` seconds, with every sensor's reading.

        Args:
            measured: as for `update`.
            time: when the sensors were read, in s, by the robot's clock or a simulation's. Give it
                at every step or at none. By default it is this computer's time.
        """
        start = perf_counter()
        self.update(measured)
        if self._unmeasured:
            raise ValueError(f"Each step needs a reading of {', '.join(sorted(self._unmeasured))}.")
        results = self.session.run(self._output_names, self.inputs)
        outputs = dict(zip(self._output_names, results, strict=True))
        if "state" in self.inputs:
            self.inputs["state"] = outputs.pop("next_state")
        if "status" in self.about:
            outputs["status"] = self.inputs["state"][:1].copy()
            outputs["actual_mode"] = self.inputs["state"][1:2].copy()
        if "last_ctrl" in self.inputs:
            self.inputs["last_ctrl"][:] = outputs["ctrl"]
        self.outputs = {name: self._for_robot(name, values) for name, values in outputs.items()}
        duration = perf_counter() - start
        if time is None:
            elapsed = self._deadlines.count(start, duration)
        else:
            elapsed = self._deadlines.count(time, 0.0)  # that clock may not run in real time
        if self._recorder:
            timing = {"time": elapsed, "compute": duration, "late": self.late}
            given = {
                name: self._readings[name] for name in self._readings if name not in _UNRECORDED
            }
            row = timing | given | outputs
            self._recorder.add({name: np.array(row[name], float).ravel() for name in row})
        self._expire()
        return self.outputs["ctrl"]

    def _for_robot(self, name: str, values: np.ndarray) -> np.ndarray:
        if name == "ctrl":
            return self._wiring.targets(values)
        return self._wiring.by_motor(values) if name in ("kp", "kd") else values

    def wait(self) -> None:
        """Sleep until the next step is due, so that a loop keeps the file's period."""
        self._deadlines.wait()

    def up(self) -> np.ndarray:
        """Return the world's up in the IMU's frame, by the latest quaternion.

        It is for checking the IMU by hand: the axis that you lift gets positive.
        """
        w, x, y, z = self.inputs["imu_quat" if "imu_quat" in self.inputs else "root_quat"]
        return np.array([2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)])

    def torques(
        self,
        targets: ArrayLike,
        position: ArrayLike,
        speed: ArrayLike,
        kp: ArrayLike | None = None,
        kd: ArrayLike | None = None,
    ) -> np.ndarray:
        """The PD loop, for motors that have none. Call it as often as you can, such as at 1 kHz.

        Each array is in the order of `motors`. The gains are by default the latest step's. A joint
        whose reading is not finite gets no torque.
        """
        if not self._servos:
            raise ValueError("This file's controls are not joint targets. Send them as they are.")
        latest = self._servos | self.outputs
        stiffness = latest["kp"] if kp is None else kp
        damping = latest["kd"] if kd is None else kd
        with np.errstate(all="ignore"):
            angle_error = np.where(self._takes_speed, 0.0, np.subtract(targets, position))
            speed_error = np.where(self._takes_speed, targets, 0.0) - np.asarray(speed)
            torque = np.multiply(stiffness, angle_error) + np.multiply(damping, speed_error)
        limit = self._servos["torque"]
        return np.where(np.isfinite(torque), torque, 0.0).clip(-limit, limit)

    def close(self) -> None:
        """Finish the recording, if there is one."""
        if self._recorder:
            self._recorder.close()

    def __enter__(self) -> "Driver":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _open(file: Path) -> tuple["InferenceSession", Metadata]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # which onnxruntime reads as it is imported
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # quickest, for so small a network
    options.enable_mem_reuse = False  # its bookkeeping costs more than it saves here
    try:
        session = onnxruntime.InferenceSession(file.read_bytes(), options)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise ValueError(f"Cannot open {file} as an ONNX file: {error}") from error
    metadata = session.get_modelmeta().custom_metadata_map
    if not metadata.keys() >= {"dt", "joints", "home"}:
        raise ValueError(f"{file} lacks the metadata that `gnnpolicy export` writes.")
    return session, {key: json.loads(text) for key, text in metadata.items()}
