"""The README's animation: `locomotion` on very different robots that it never trained on."""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import gnnpolicy
from gnnpolicy.viz.camera import following_camera
from gnnpolicy.viz.video import poses

BODIES = {
    Path(__file__).parents[1] / "assets" / "robots" / "demo.urdf": "a quadruped's URDF",
    "robot-17": "a humanoid",
    "robot-26": "a hexapod",
    "robot-20": "eight legs",
}


def frames(body, caption):
    """Yield 45 pictures from the start of `render`'s tour, where the robot walks ahead."""
    policy = gnnpolicy.load_run("locomotion").policy
    task = policy.task_on(body)
    with following_camera(task.body) as shoot:
        for pose in islice(poses(policy, task, 200, round(0.04 / task.dt), seed=0), 25, 70):
            picture = Image.fromarray(shoot(*pose)).resize((200, 150), Image.LANCZOS)
            ImageDraw.Draw(picture).text((8, 6), caption, "black", font_size=13)
            yield picture


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a .gif file")
    out = parser.parse_args().out
    rows = zip(*(list(frames(*item)) for item in BODIES.items()), strict=True)
    pictures = [Image.fromarray(np.hstack(row)) for row in rows]
    palette = pictures[0].quantize(32)
    first, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(out, save_all=True, append_images=rest, duration=40, loop=0, optimize=True)


if __name__ == "__main__":
    main()
