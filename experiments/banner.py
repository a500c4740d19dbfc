"""The README's animation: the shipped centipede policy on three bodies."""

import argparse
import tempfile
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw

import gnnpolicy

BODIES = {
    "centipede-6": "trained on 6 legs",
    "centipede-8-crippled": "the same weights: 8, two lame",
    "centipede-14": "the same weights: 14",
}


def frames(body, caption):
    with tempfile.TemporaryDirectory() as folder:
        video = gnnpolicy.render("centipede", body, out=Path(folder) / "a.mp4", seconds=4)
        for frame in imageio.imread(video, plugin="FFMPEG")[-40:]:
            picture = Image.fromarray(frame).resize((240, 180), Image.LANCZOS)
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
    first.save(out, save_all=True, append_images=rest, duration=50, loop=0, optimize=True)


if __name__ == "__main__":
    main()
