"""`replay`: what a recording from the real robot says of its wiring and its motors."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from gnnpolicy.config import settings
from gnnpolicy.errors import Error, require
from gnnpolicy.identification import findings, fitting, motors, plotting
from gnnpolicy.identification.diagnosis import MOST_ROUNDS, Search
from gnnpolicy.identification.intervals import are_commanded, choose_intervals
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.rollouts import roll_out
from gnnpolicy.identification.sensors import out_of_range, reconcile, stray_findings
from gnnpolicy.identification.trace import open_recording, trace_of
from gnnpolicy.output import PathLike, output_path, replacing
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, load_body
from gnnpolicy_runtime import Recording

_HEADING = "# Fitted by gnnpolicy replay. Give this file to train or eval, with --config.\n"


def replay(
    recording: PathLike,
    body: BodySource | None = None,
    *,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    config: settings.ConfigSource = None,
) -> dict[str, Any]:
    """Replay a robot's recording in simulation. Return its faults and its fitted motors.

    Args:
        recording: a CSV file from the runtime's `Driver`.
        body: the robot. By default, the export's prepared body, from the recording's folder.
        out: a .toml file for the fitted settings, which `train` takes as `config`. It is not
            written if the fit is in doubt.
        plot: a .png, .svg or .pdf file, for the measured and the simulated joints.
        config: a TOML path or a nested dict, whose `body` settings apply.

    Returns:
        The dict of `replay --json`.

        - `faults`, each with `kind` (`swap`, `sign`, `zero`, `imu`, `quaternion`, `range`, `gyro`
          or `speed`), `joints`, `text`, `remedy`, `side` and `amount` (rad).
        - `alternatives`, other faults that fit about as well, and what is `untested`.
        - `driver`: the `joints`, `signs` and `zeros` to use, or None if they are right.
        - `fit`: `latency`, `strength`, and `motors` with `friction`, `damping` and `inertia`. Each
          has an `_error` of two standard errors. `misfit` is the share of torque left unexplained.
        - `doubt`: why the fit is not to be used, if it is not.
        - `joints`, each with the simulations' `file_error` and `fitted_error`, in rad.
        - `seconds`, the share `on_floor`, `notes`, and the files `out` and `plot`.
    """
    file = Path(recording).expanduser()
    out_path = None if out is None else output_path(out, (".toml",))
    plot_path = None if plot is None else output_path(plot, plotting.SUFFIXES)
    if out_path:
        _check_replaceable(out_path)
    if plot_path:
        require("matplotlib", "viz", "Plotting")
    recorded = open_recording(file)
    rig = Rig(_body_of(recorded, file, body, config), recorded.about)
    notes: list[str] = []
    trace, found = reconcile(rig, trace_of(recorded, rig, notes))
    strays = out_of_range(rig, trace)
    # A controller's guards refuse such readings, so the robot may never have moved.
    intervals = choose_intervals(trace, needs_motion=not strays)

    is_commanded = are_commanded(trace, intervals)
    diagnosis = Search(rig, trace, intervals).run(only=() if is_commanded else strays)
    best = diagnosis.best
    found += findings.findings_of(rig, best.wiring)
    found += stray_findings(rig, best.wiring.corrected(trace))
    fit = motors.describe_fit(rig, best, intervals)
    doubt = motors.doubt_about(fit)
    if any(finding.kind in ("speed", "gyro") for finding in found):
        doubt = "Sensors contradict each other, which can mimic other faults. Mend that first."
    if not is_commanded:
        doubt = "The targets hardly move, so the motors cannot be fitted. Record 30 s of walking."
        if strays:
            notes.append("At rest, a wrong zero can read as a swap or a sign does. Check by hand.")
    if not diagnosis.is_settled:
        doubt = f"It stopped after {MOST_ROUNDS} rounds of faults. Mend these, and record again."
    rollouts = roll_out(rig, trace, best)
    if plot_path:
        plotting.plot_joints(rig, rollouts, found, plot_path)
    if out_path and not doubt:
        with replacing(out_path) as scratch:
            scratch.write_text(_HEADING + tomli_w.dumps(motors.training_settings(fit)), "utf-8")

    errors = map(rollouts.errors, (rollouts.of_file, rollouts.fitted))
    return {
        "seconds": float(trace.time[-1] - trace.time[0]),
        "on_floor": float(fitting.judge(rig, best.equations, best.fit).is_on_floor.mean()),
        "faults": [asdict(finding) for finding in found],
        "alternatives": [
            [asdict(finding) for finding in findings.findings_of(rig, rival)]
            for rival in diagnosis.rivals
        ],
        "untested": findings.untested(rig, best.wiring, diagnosis.untested),
        "driver": findings.driver_arguments(rig, best.wiring, recorded.header.get("wiring", {})),
        "fit": fit,
        "doubt": doubt,
        "joints": [
            {"name": name, "file_error": float(of_file), "fitted_error": float(fitted)}
            for name, of_file, fitted in zip(rig.names, *errors, strict=True)
        ],
        "notes": notes,
        "out": str(out_path) if out_path and not doubt else None,
        "plot": str(plot_path) if plot_path else None,
    }


def _check_replaceable(path: Path) -> None:
    """Refuse to replace settings that a replay has not written."""
    if path.is_file() and not path.read_bytes().startswith(_HEADING.strip().encode()):
        raise Error(f"{path} is there already, and no replay wrote it. Give --out another name.")


def _body_of(
    recording: Recording, file: Path, source: BodySource | None, config: settings.ConfigSource
) -> Body:
    """Load the robot with a servo on each joint, as an export for hardware has it."""
    given = settings.read(config)
    if others := [key for key in given if not key.startswith("body.")]:
        raise Error(f"{others[0]} has no effect on a replay. Give only `body` settings.")
    if source is None:
        name = Path(str(recording.about.get("body_file", "NAME.body.mjz"))).name
        source = file.parent / name
        if not source.is_file():
            raise Error(
                f"There is no {source}. Copy the export's prepared body there, or name the "
                "robot's file after the recording."
            )
    return load_body(source, config={"body.servo.motors": True} | given)
