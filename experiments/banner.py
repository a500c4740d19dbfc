"""The README's animation: `locomotion`, untouched, runs, climbs stairs and changes its gait."""

import argparse
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image, ImageDraw

import gnnpolicy
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.training.evaluation import with_settings
from gnnpolicy.viz.camera import following_camera

QUADRUPED = Path(__file__).parents[1] / "assets" / "robots" / "demo.urdf"
HUMANOID = "robot-17"
FRAMES = 66
FRAME_SECONDS = 0.05
LEAD_IN = 2.0  # seconds before the first frame, in which a robot gets up to speed
PANEL = (240, 180)  # pixels
COLOURS = 24
GAITS = ("trot", "pace", "bound")
STAIRS = 18
STAIR_COLOURS = ((0.78, 0.72, 0.6, 1), (0.62, 0.56, 0.46, 1))


def film(policy, robot, script):
    """Yield a panel's frames, in real time.

    `script(data)` returns the keywords of `Controller.act`, and the caption.
    """
    controller = policy.bind(robot)
    model = controller.model
    data = mujoco.MjData(model)
    controller.reset(data)
    substeps = round(controller.dt / model.opt.timestep)
    physics_steps = 0
    with following_camera(policy.task_on(robot).body) as shoot:
        for frame in range(FRAMES):
            while data.time < LEAD_IN + frame * FRAME_SECONDS:
                if physics_steps % substeps == 0:
                    keywords, caption = script(data)
                    data.ctrl[:] = controller.act(data, **keywords)
                mujoco.mj_step(model, data)
                physics_steps += 1
            picture = Image.fromarray(shoot(data.qpos)).resize(PANEL, Image.LANCZOS)
            ImageDraw.Draw(picture).text((8, 6), caption, "black", font_size=14)
            yield picture
    print(f"{caption}: after {data.time:.1f} s the root is at {data.qpos[:3].round(2)}")


def running(policy):
    speed = 1.4 * np.sqrt(9.81 * policy.task_on(QUADRUPED).body.height)

    def script(data):
        return {"goal": (speed, 0, 0)}, "a quadruped runs"

    return film(policy, QUADRUPED, script)


def climbing(policy):
    """A humanoid, which is shown the ground, goes up solid stairs along the world's x."""
    body = policy.task_on(HUMANOID).body
    rise = 0.12 * body.height
    tread = 0.4 * body.height
    edges = body.height + tread * np.arange(STAIRS)
    spec = editable(body)
    for stair, edge in enumerate(edges):
        half_sizes = [tread / 2, body.height, (stair + 1) * rise / 2]
        spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_BOX,
            size=half_sizes,
            pos=[edge + tread / 2, 0, half_sizes[2]],
            rgba=STAIR_COLOURS[stair % 2],
            contype=-1,
            conaffinity=-1,
        )
    ahead, left = policy.bind(HUMANOID).scan_points.T
    speed = 0.22 * np.sqrt(9.81 * body.height)

    def script(data):
        w, _, _, z = data.qpos[3:7]
        heading = 2 * np.arctan2(z, w)
        along_stairs = data.qpos[0] + ahead * np.cos(heading) - left * np.sin(heading)
        heights = rise * np.searchsorted(edges, along_stairs)
        return {"goal": (speed, 0, -heading), "heights": heights}, "a humanoid climbs stairs"

    return film(policy, spec, script)


def changing_gait(policy):
    seconds_each = FRAMES * FRAME_SECONDS / len(GAITS)

    def script(data):
        gait = GAITS[int(max(0, data.time - LEAD_IN) / seconds_each)]
        return {"goal": (0.6, 0, 0), "style": {"gait": gait}}, f"asked to {gait}"

    return film(policy, QUADRUPED, script)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a .gif file")
    out = parser.parse_args().out
    policy = with_settings(gnnpolicy.load_run("locomotion").policy, {}, has_bodies=True)
    panels = [list(scene(policy)) for scene in (running, climbing, changing_gait)]
    pictures = [Image.fromarray(np.hstack(row)) for row in zip(*panels, strict=True)]
    palette = pictures[FRAMES // 2].quantize(COLOURS, Image.Quantize.FASTOCTREE)
    frames = [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]
    frames[0].save(
        out,
        save_all=True,
        append_images=frames[1:],
        duration=1000 * FRAME_SECONDS,
        loop=0,
        optimize=True,
    )


if __name__ == "__main__":
    main()
