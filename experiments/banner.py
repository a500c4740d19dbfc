"""The README's animation: `locomotion` on very different robots that it never trained on."""

import argparse
import tempfile
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw

import gnnpolicy

BODIES = {
    Path(__file__).parents[1] / "assets" / "robots" / "demo.urdf": "a quadruped's URDF",
    "robot-17": "a humanoid",
    "robot-26": "a hexapod",
    "robot-20": "eight legs",
}


def frames(body, caption):
    with tempfile.TemporaryDirectory() as folder:
        video = gnnpolicy.render("locomotion", body, out=Path(folder) / "a.mp4", seconds=8)
        for frame in imageio.imread(video, plugin="FFMPEG")[20:65]:
            picture = Image.fromarray(frame).resize((200, 150), Image.LANCZOS)
            ImageDraw.Draw(picture).text((8, 6), caption, "black", font_size=13)
            yield picture


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a .gif file")
    out = parser.parse_args().out
    rows = zip(*(frames(*item) for item in BODIES.items()), strict=True)
    pictures = [Image.fromarray(np.hstack(row)) for row in rows]
    palette = pictures[0].quantize(32)
    first, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(out, save_all=True, append_images=rest, duration=40, loop=0, optimize=True)


if __name__ == "__main__":
    main()
