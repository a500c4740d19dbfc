"""Train `walk` with onboard sensors, then command it through `Controller` in a MuJoCo loop."""

from pathlib import Path

import mujoco
import numpy as np
import record

COMMANDS = {  # vx and vy in m/s, and the yaw rate in rad/s
    "ahead": (0.6, 0.0, 0.0),
    "turn left": (0.4, 0.0, 0.7),
    "stop": (0.0, 0.0, 0.0),
    "turn right on the spot": (0.0, 0.0, -0.7),
    "back": (-0.3, 0.0, 0.0),
    "stop again": (0.0, 0.0, 0.0),
}


def follow(controller, command, data, seconds):
    """Hold a command. Return the mean (vx, vy, yaw rate) after its first quarter, from qpos alone.

    The robot's first joint must be its free joint, and its root's x must point forward.
    """
    model, poses = controller.model, []
    for _ in range(round(seconds / controller.dt)):
        data.ctrl[:] = controller.act(data, goal=command)
        mujoco.mj_step(model, data, round(controller.dt / model.opt.timestep))
        w, x, y, z = data.qpos[3:7]
        poses.append([*data.qpos[:2], np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))])
    poses = np.array(poses[len(poses) // 4 :])
    yaw, (dx, dy) = np.unwrap(poses[:, 2]), np.diff(poses[:, :2], axis=0).T
    cos, sin = np.cos(yaw[1:]), np.sin(yaw[1:])
    return np.mean([cos * dx + sin * dy, cos * dy - sin * dx, np.diff(yaw)], axis=1) / controller.dt


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("robot", type=Path)
    flags = parser.parse_args(words)
    for seed in flags.seeds:
        name = f"{flags.robot.stem}-walk"
        run = record.train(flags, name, flags.robot, seed, 1e6, task="walk", sensors="onboard")
        controller = run.policy.bind()
        data = mujoco.MjData(controller.model)
        controller.reset(data)
        entry = record.cost(run)
        for label, command in COMMANDS.items():  # one after the other, without a reset
            entry[label] = follow(controller, command, data, 0.2 if flags.quick else 4).tolist()
        entry["last height"] = data.qpos[2]
        results = record.save(flags, "walking", {f"{flags.robot.name}, seed {seed}": entry})

    def shown(values):
        return ", ".join(f"{round(value, 2) + 0:.2f}" for value in values)

    rows = [
        [label, shown(command), *(shown(results[key][label]) for key in sorted(results))]
        for label, command in COMMANDS.items()
    ]
    record.print_table(["command", "asked", *sorted(results)], rows)


if __name__ == "__main__":
    main()
