"""One control step's time through `Controller` and an exported file. It needs idle cores."""

import runpy
import tempfile
from pathlib import Path
from statistics import median

import mujoco
import numpy as np
import record
import torch

import gnnpolicy


def measure(policy, body, steps, drive):
    with tempfile.TemporaryDirectory() as folder:
        file = gnnpolicy.export(policy, body, out=Path(folder) / "policy.onnx")
        driver, size = drive["Driver"](file), file.stat().st_size
    controller = policy.bind(body)
    model, data, rows = controller.model, mujoco.MjData(controller.model), []
    controller.reset(data)
    for _ in range(steps):  # in turn, so that both meet the same machine
        measured = drive["measure"](model, data, driver.about)
        gap = np.abs(driver.act(measured) - controller.act(data)).max()
        rows.append(
            [record.seconds(controller.act, data), record.seconds(driver.act, measured), gap]
        )
        data.ctrl[:] = driver.act(measured)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
    ours, exported, gaps = zip(*rows, strict=True)
    return {
        "Controller, µs": 1e6 * median(ours),
        "onnxruntime, µs": 1e6 * median(exported),
        "largest difference": float(max(gaps)),
        "kB": size / 1e3,
    }


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("bodies", nargs="*", default=["centipede-6", "centipede-40"])
    flags = parser.parse_args(words)
    torch.set_num_threads(1)
    drive = runpy.run_path(str(record.HERE.parent / "docs" / "drive.py"))
    policy = gnnpolicy.load_run("centipede").policy
    entries = {b: measure(policy, b, 2 if flags.quick else 500, drive) for b in flags.bodies}
    record.save(flags, "latency", entries, also="onnxruntime")
    record.print_table(["body", "measured"], entries.items())


if __name__ == "__main__":
    main()
