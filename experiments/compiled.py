"""An exported C file, compiled and called from Python as a robot's program would call it."""

import ctypes
import json
import re
import subprocess
from pathlib import Path

import numpy as np

WARNINGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
CORTEX_M7 = ["-mcpu=cortex-m7", "-mthumb", "-mfpu=fpv5-sp-d16", "-mfloat-abi=hard"]
_TYPES = {"float": np.float32, "int": np.intc, "bool": np.bool_, "int64_t": np.int64}


def build(source, optimisation="-O2"):
    """Compile a shared library beside the source, and return its path."""
    library = Path(source).with_suffix(".so").resolve()
    flags = [*WARNINGS, optimisation, "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
    return library


def blank_struct(header, name):
    """Return zeros with the layout of one of the header's structs."""
    members = re.search(rf"typedef struct {{([^{{]*)}} {name};", header)[1]
    layout = [
        (member, _TYPES[element], tuple(map(int, re.findall(r"\d+", shape))))
        for element, member, shape in re.findall(r"\n +(\w+) (\w+)([][\d]*);", members)
    ]
    return np.zeros((), np.dtype(layout, align=True))


class CompiledRobot:
    """`inputs` and `outputs` are the C structs. Nothing of the ONNX file or of torch is used."""

    def __init__(self, library):
        header = library.with_suffix(".h").read_text(encoding="utf-8")
        self.library = ctypes.CDLL(library)
        self.memory = blank_struct(header, "robot_memory")
        self.inputs = blank_struct(header, "robot_inputs")
        self.outputs = blank_struct(header, "robot_outputs")
        structs = self.memory, self.inputs, self.outputs
        self._pointers = [ctypes.c_void_p(struct.ctypes.data) for struct in structs]
        head = ctypes.c_char.in_dll(self.library, "robot_recording_head")
        title = ctypes.string_at(ctypes.addressof(head)).splitlines()[0]
        self.about = json.loads(title.removeprefix(b"#"))["about"]
        self.library.robot_reset(*self._pointers[:2])

    def update(self, values):
        """Set the inputs that it has, by their names in the ONNX file."""
        for name in values.keys() & self.about["home"].keys() - {"last_ctrl"}:
            member = {"root_quat": "imu_quat", "root_gyro": "imu_gyro"}.get(name, name)
            self.inputs[member] = np.reshape(values[name], self.inputs[member].shape)

    def step(self):
        """Return the status."""
        return self.library.robot_step(*self._pointers)
