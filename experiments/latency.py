"""One control step's time through `Controller` and an exported file.

Times are of the thread's CPU, so waiting for a busy core does not count.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
import record
import torch

import gnnpolicy
from gnnpolicy_runtime import Driver, simulation

DEMO = record.HERE.parent / "assets" / "robots" / "demo.urdf"
PAIRS = [
    f"locomotion={DEMO}",
    "locomotion=robot-2",
    "centipede=centipede-6",
    "centipede=centipede-40",
]


def timed(act, sense, controller, steps, controls=None):
    """Return the controls, and the milliseconds of `act` in a simulation and then back to back."""
    model, data = controller.model, mujoco.MjData(controller.model)
    controller.reset(data)
    given, times, sensed = [], [], sense(data)
    for step in range(2 * steps):
        began = time.thread_time()
        given.append(act(sensed))
        times.append(1e3 * (time.thread_time() - began))
        if step < steps:
            data.ctrl[:] = given[step] if controls is None else controls[step]
            mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
            sensed = sense(data)
    return np.array(given[:steps]), {
        "in a simulation": float(np.median(times[:steps])),
        "its 99th percentile": float(np.percentile(times[:steps], 99)),
        "back to back": float(np.median(times[steps:])),
    }


def measure(policy, body, steps):
    with tempfile.TemporaryDirectory() as folder:
        file = gnnpolicy.export(policy, body, out=Path(folder) / "policy.onnx")
        driver, size = Driver(file), file.stat().st_size
    controller = policy.bind(body)
    goal = (0.3, 0.0, 0.2) if driver.about["task"] == "walk" else None
    driver.update({"goal": goal} if goal else {})
    sense = partial(simulation.measure, controller.model, about=driver.about)
    controls, exported = timed(driver.act, sense, controller, steps)
    act = partial(controller.act, goal=goal)
    expected, ours = timed(act, lambda data: data, controller, steps, controls)
    return {
        "Controller, ms": ours,
        "onnxruntime, ms": exported,
        "largest difference": float(np.abs(controls - expected).max()),
        "kB": size / 1e3,
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="RUN=BODY")
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    entries = {}
    for run, body in (pair.split("=", 1) for pair in flags.pairs):
        policy, steps = gnnpolicy.load_run(run).policy, 2 if flags.quick else 500
        entries[f"{Path(run).name}, {Path(body).name}"] = measure(policy, body, steps)
    record.save(flags, "latency", entries, also="onnxruntime")
    record.print_table(["policy and body", "measured"], entries.items())


if __name__ == "__main__":
    main()
