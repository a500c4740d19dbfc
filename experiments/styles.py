"""Ask `locomotion` for each gait, for the ends of each range of style, and for slow motions.

Each is one episode on a floor, in a plain MuJoCo loop, and is measured after the first 3 s.
"""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import record

import gnnpolicy
from gnnpolicy.robots.legs.leg_model import foot_radii
from gnnpolicy.tasks.walking.style import style_ranges

SETTLING_SECONDS = 3.0
SPEED = 0.2  # in sqrt(gh)
PHASES = {
    "trot": (0.0, 0.5, 0.5, 0.0),
    "pace": (0.0, 0.5, 0.0, 0.5),
    "bound": (0.0, 0.0, 0.5, 0.5),
    "walk": (0.0, 0.5, 0.75, 0.25),
}
"""When each foot lifts, in strides after the front left: front left and right, and then rear."""


class Track(NamedTuple):
    time: np.ndarray
    root: np.ndarray
    """Its position and its heading, `[steps, 4]`."""
    feet: np.ndarray
    """The heights of their lowest points over the floor, `[steps, legs]`."""
    fell: bool


def walk(controller, body, goal, style, seconds):
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    root = body.robot.root_body
    root_axes = data.xmat[root].reshape(3, 3).T @ body.home.frame
    rows = []
    fell = False
    while data.time < SETTLING_SECONDS + seconds:
        data.ctrl[:] = controller.act(data, goal=goal, style=style)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        mujoco.mj_kinematics(model, data)
        frame = data.xmat[root].reshape(3, 3) @ root_axes
        fell |= bool(frame[2, 2] < np.cos(np.radians(35)))
        feet = [data.xpos[leg.foot, 2] + data.xmat[leg.foot, 6:] @ leg.point for leg in body.legs]
        rows.append([data.time, *data.xpos[root], np.arctan2(frame[1, 0], frame[0, 0]), *feet])
    table = np.array([row for row in rows if row[0] > SETTLING_SECONDS])
    return Track(table[:, 0], table[:, 1:5], table[:, 5:] - foot_radii(body) - body.level, fell)


def rhythm(track):
    """Return the frequency at which the feet rise most strongly, and each one's phase at it."""
    frequencies = np.arange(0.5, 6, 0.005)
    waves = np.exp(2j * np.pi * frequencies[:, None] * track.time)
    spectrum = waves @ (track.feet - track.feet.mean(axis=0))
    strongest = np.abs(spectrum).sum(axis=1).argmax()
    return frequencies[strongest], np.angle(spectrum[strongest]) / (2 * np.pi)


def lift(track):
    """Return the feet's mean height at the top of a swing."""
    frequency, _ = rhythm(track)
    strides = np.floor((track.time - track.time[0]) * frequency)
    peaks = [track.feet[strides == stride].max(axis=0) for stride in range(int(strides.max()))]
    return float(np.mean(peaks))


def phase_error(track, body, gait):
    """Return the worst foot's distance from its phase in the gait, in strides."""
    ahead, left = np.transpose(
        [leg.patch.mean(axis=0) @ body.home.frame[:, :2] for leg in body.legs]
    )
    order = np.argsort(2 * (ahead < ahead.mean()) + (left < left.mean()))
    phases = rhythm(track)[1][order]
    errors = phases - phases[0] - PHASES[gait]
    return float(np.abs(errors - errors.round()).max())


def measure(policy, file, seconds):
    body = gnnpolicy.load_body(file, config=policy.config)
    controller = policy.bind(file)
    goal = (SPEED * body.pace, 0, 0)
    tracks = {gait: walk(controller, body, goal, {"gait": gait}, seconds) for gait in PHASES}
    result = {gait: phase_error(track, body, gait) for gait, track in tracks.items()}
    usual_height = tracks["trot"].root[:, 2].mean()
    measures = {
        "frequency": lambda track: float(rhythm(track)[0]),
        "lift": lift,
        "height": lambda track: float(track.root[:, 2].mean() - usual_height),
    }
    for name, ends in style_ranges(body).items():
        for end, asked in zip(("lowest", "highest"), ends, strict=True):
            track = walk(controller, body, goal, {name: asked}, seconds)
            tracks[f"{end} {name}"] = track
            result[f"{end} {name}"] = [asked, measures[name](track)]
    tracks["creep"] = creep = walk(controller, body, (0.05, 0, 0), None, seconds)
    tracks["turn"] = turn = walk(controller, body, (0, 0, 0.1), None, seconds)
    ahead = np.diff(creep.root[:, 0] + 1j * creep.root[:, 1]) * np.exp(-1j * creep.root[1:, 3])
    result["slow speed"] = [0.05, ahead.real.sum() / np.ptp(creep.time)]
    result["slow turn"] = [0.1, np.diff(np.unwrap(turn.root[:, 3])).sum() / np.ptp(turn.time)]
    return result | {"falls": sum(track.fell for track in tracks.values())}


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("files", nargs="+", help="quadrupeds")
    parser.add_argument("--policy", default="locomotion")
    flags = parser.parse_args(words)
    policy = gnnpolicy.load_run(flags.policy).policy
    results = {
        Path(file).stem: measure(policy, file, 1 if flags.quick else 4) for file in flags.files
    }
    record.save(flags, "styles", results)
    rows = [
        [name, *(np.round(result[name], 3) for result in results.values())]
        for name in next(iter(results.values()))
    ]
    record.print_table(["Phase error, or asked and measured", *results], rows)


if __name__ == "__main__":
    main()
