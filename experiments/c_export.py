"""The C export: its agreement with ONNX and `Controller`, its time, and its size on a Cortex-M7.

It needs `cc`, and Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi. Times are of the
thread's CPU, so waiting for a busy core does not count.
"""

import math
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import record
import torch
from compiled import CORTEX_M7, WARNINGS, CompiledRobot, build

import gnnpolicy
from gnnpolicy_runtime import Driver, read_recording
from gnnpolicy_runtime.simulation import SimulatedRobot

DEMO = record.HERE.parent / "assets" / "robots" / "demo.urdf"
GOALS = [(0.4, 0, 0), (0.2, 0.1, 0.5), (-0.3, 0, -0.3), (0, 0, 0)]
FIRMWARE = """#include "robot.h"
robot_memory memory;
robot_inputs inputs;
robot_outputs outputs;
void _start(void) {
    robot_reset(&memory, &inputs);
    for (;;) robot_step(&memory, &inputs, &outputs);
}
"""


def timed(times, function, *arguments):
    began = time.thread_time()
    result = function(*arguments)
    times.append(1e3 * (time.thread_time() - began))
    return result


def record_walk(file, recorded, goals):
    """Let the ONNX file drive the robot. Return the milliseconds of each step."""
    robot = SimulatedRobot(file)
    times = []
    recorded.unlink(missing_ok=True)
    with Driver(file, record=recorded) as driver:
        for goal in goals:
            readings = robot.read() | {"goal": goal, "mode": "walk"}
            ctrl = timed(times, driver.act, readings, robot.time)
            robot.send(ctrl, driver.outputs["kp"], driver.outputs["kd"])
    return times


def repeat_walk(file, recording):
    """Yield the robot at each step of the recorded walk."""
    robot = SimulatedRobot(file)
    for command in zip(
        *(np.float32(recording[name]) for name in ("ctrl", "kp", "kd")), strict=True
    ):
        yield robot
        robot.send(*command)


def compare(folder, controller, steps):
    """Give C the readings of a recorded walk, and `Controller` its states."""
    file = folder / "robot.onnx"
    goals = [GOALS[step * len(GOALS) // steps] for step in range(steps)]
    times = {"Driver.act": record_walk(file, folder / "walk.csv", goals), "C": []}
    recording = read_recording(folder / "walk.csv")
    compiled = CompiledRobot(build(folder / "robot.c"))
    of_c = []
    for step, _ in enumerate(repeat_walk(file, recording)):
        compiled.update({name: rows[step] for name, rows in recording.columns.items()})
        timed(times["C"], compiled.step)
        of_c.append(compiled.outputs["ctrl"].copy())
    of_controller = [
        controller.act(robot.data, goal=goal, mode="walk")
        for robot, goal in zip(repeat_walk(file, recording), goals, strict=True)
    ]
    driver = Driver(file)
    readings = driver.about["home"] | {"goal": GOALS[0], "mode": "walk"}
    for _ in range(steps):
        timed(times.setdefault("C, back to back", []), compiled.step)
    for _ in range(steps):
        timed(times.setdefault("Driver.act, back to back", []), driver.act, readings, 0.0)
    return {
        "steps in the mode walk": int((recording["actual_mode"] == 2).sum()),
        "largest difference": {
            "C, ONNX": np.abs(of_c - recording["ctrl"]).max(),
            "C, Controller": np.abs(np.subtract(of_c, of_controller)).max(),
            "ONNX, Controller": np.abs(of_controller - recording["ctrl"]).max(),
        },
        "ms, median and 99th percentile": {
            name: np.percentile(values, [50, 99]).tolist() for name, values in times.items()
        },
    }


def footprint(folder):
    """Return the kB of a whole firmware that only steps the controller, with libm linked in."""
    (folder / "firmware.c").write_text(FIRMWARE)
    compiler = ["arm-none-eabi-gcc", *WARNINGS, *CORTEX_M7, "-O2", "-fstack-usage"]
    sections = ["-ffunction-sections", "-fdata-sections"]
    subprocess.run([*compiler, *sections, "-c", "robot.c", "firmware.c"], cwd=folder, check=True)
    link = ["-nostartfiles", "-Wl,--gc-sections", "robot.o", "firmware.o", "-lm", "-o", "robot.elf"]
    subprocess.run([*compiler, *link], cwd=folder, check=True)
    table = subprocess.check_output(["arm-none-eabi-size", "robot.elf"], cwd=folder, text=True)
    code, initialised, zeroed = map(int, table.splitlines()[1].split()[:3])
    frames = sorted(int(line.split("\t")[1]) for line in (folder / "robot.su").open())
    return {
        "flash": (code + initialised) / 1e3,
        "RAM": (initialised + zeroed) / 1e3,
        "stack, without libm's": sum(frames[-2:]) / 1e3,  # robot_step calls nodes, which call none
    }


def multiplications(file):
    """Count those of the matrix products, and the elements that are multiplied or divided."""
    graph = onnx.load(file).graph
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer} | {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    count = 0
    for node in graph.node:
        if node.op_type in ("MatMul", "Gemm"):
            count += math.prod(shapes[node.output[0]]) * shapes[node.input[0]][-1]
        elif node.op_type in ("Mul", "Div"):
            count += math.prod(shapes[node.output[0]])
    return count


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robots", nargs="*", default=[DEMO], type=Path, metavar="FILE")
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    policy = gnnpolicy.load_run("locomotion").policy
    entries = {}
    for robot in flags.robots:
        folder = flags.runs / "c_export" / robot.stem
        for name in ("robot.onnx", "robot.c"):
            gnnpolicy.export(policy, robot, out=folder / name, inputs="mode")
        controller = policy.bind(robot)
        entries[robot.stem] = compare(folder, controller, 4 if flags.quick else 1000) | {
            "kB": footprint(folder),
            "multiplications": multiplications(folder / "robot.onnx"),
        }
    record.save(flags, "c_export", entries, also="emx-onnx-cgen")
    record.print_table(["robot", "measured"], entries.items())


if __name__ == "__main__":
    main()
