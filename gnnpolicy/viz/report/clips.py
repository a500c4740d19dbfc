"""Robots in motion, side by side and at one scale, as an animated picture that needs no OpenGL."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from gnnpolicy.errors import require
from gnnpolicy.robots.body import Body
from gnnpolicy.training.agility.stairs import Flight
from gnnpolicy.viz.camera import bounding_radius
from gnnpolicy.viz.silhouettes import drawn_geoms, outline

_PANEL = np.array([480, 360])  # pixels
_OVERSAMPLING = 2
_MARGIN = 1.25  # half a panel's height, in radii of the largest robot
_VIEW = np.array([[0.94, 0.34, 0], [-0.07, 0.19, 0.98]])
"""The page's right and up, in the robot's forward, left and up: from its right, a little ahead."""
_NEAR_COLOUR = np.array([0, 114, 178])
_FAR_COLOUR = np.array([176, 208, 228])
_FOLLOW_GAIN = 0.15  # the share of its height from the robot that the view closes in a frame
_TILE_STEPS = np.array([0.02, 0.05, 0.1, 0.2, 0.5, 1, 2])  # m


class Clip(NamedTuple):
    body: Body
    poses: Sequence[Sequence[float]]
    """Its `qpos` in each frame."""
    frame_seconds: float
    flight: Flight | None = None


def tile_size(clips: Sequence[Clip]) -> float:
    """Return the distance between the lines on the ground, in m."""
    return float(_TILE_STEPS[np.abs(np.log(_TILE_STEPS / _radius(clips) * 2)).argmin()])


def animation(clips: Sequence[Clip]) -> str:
    """Return a looping WebP picture as a data URI, with a panel for each clip."""
    images = require("PIL.Image", "viz", "A clip")
    pixels_per_metre = _OVERSAMPLING * _PANEL[1] / (2 * _MARGIN * _radius(clips))
    panels = [_frames(clip, pixels_per_metre, tile_size(clips)) for clip in clips]
    frames = [images.fromarray(np.hstack(row)) for row in zip(*panels, strict=False)]
    file = io.BytesIO()
    duration = round(1000 * clips[0].frame_seconds)
    frames[0].save(
        file, "WEBP", save_all=True, append_images=frames[1:], duration=duration, method=0
    )
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def _radius(clips: Sequence[Clip]) -> float:
    bodies = [clip.body for clip in clips]
    return max(
        bounding_radius(body, body.home.data.subtree_com[body.robot.root_body]) for body in bodies
    )


def _frames(clip: Clip, pixels_per_metre: float, tile: float) -> list[np.ndarray]:
    """Return RGB images of a robot, from a view that follows it."""
    images = require("PIL.Image", "viz", "A clip")
    drawing = require("PIL.ImageDraw", "viz", "A clip")
    body = clip.body
    model = body.model
    data = mujoco.MjData(model)
    view = body.home.frame @ _VIEW.T
    towards_viewer = np.cross(view[:, 0], view[:, 1])
    geoms = np.array(drawn_geoms(body))
    size = _OVERSAMPLING * _PANEL
    target = None
    frames = []
    for qpos in clip.poses:
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        centre = data.subtree_com[body.robot.root_body] - [0, 0, 0.25 * body.height]
        target = centre if target is None else target + (centre - target) * [1, 1, _FOLLOW_GAIN]
        origin = size / 2 - pixels_per_metre * (target @ view) * [1, -1]
        image = images.new("RGB", tuple(size), "white")
        pen = drawing.Draw(image)
        if body.stands:
            for corners, shade in _ground(clip, target, size[0] / pixels_per_metre, tile):
                _fill(pen, origin + pixels_per_metre * (corners @ view) * [1, -1], shade, "#bbb")
        nearness = (data.geom_xpos[geoms] - centre) @ towards_viewer
        shares = (nearness - nearness.min()) / (np.ptp(nearness) or 1)
        for index in np.argsort(nearness):
            colour = tuple((_FAR_COLOUR + shares[index] * (_NEAR_COLOUR - _FAR_COLOUR)).astype(int))
            corners = outline(model, data, geoms[index], view)
            _fill(pen, origin + pixels_per_metre * corners * [1, -1], colour, "#234")
        frames.append(np.asarray(image.reduce(_OVERSAMPLING)))
    return frames


def _fill(pen: Any, pixels: np.ndarray, colour: object, edge: str) -> None:
    pen.polygon(pixels.ravel().tolist(), fill=colour, outline=edge)


def _ground(
    clip: Clip, target: np.ndarray, width: float, tile: float
) -> list[tuple[np.ndarray, str]]:
    """Return strips across the robot's path, each as corners `[4, 3]` in the world and a colour."""
    frame = clip.body.home.frame
    ahead, left, _ = target @ frame
    first = int(np.floor((ahead - width) / tile))
    edges = tile * np.arange(first, first + 2 * width / tile + 1)
    flight = clip.flight
    if flight:
        distances = flight.half_length - flight.tread * np.arange(flight.steps)
        edges = np.sort([*edges, *(flight.middle - distances), *(flight.middle + distances)])
    middles = (edges[:-1] + edges[1:]) / 2
    heights = np.full(len(middles), clip.body.level)
    if flight:
        heights += flight.rise * (np.abs(middles - flight.middle)[:, None] < distances).sum(axis=1)
    sides = left + width / 4 * np.array([-1, -1, 1, 1])
    strips = []
    for near, far, middle, height in zip(edges, edges[1:], middles, heights, strict=False):
        face = [[near, sides[0], clip.body.level], [far, sides[0], clip.body.level]]
        face += [[far, sides[0], height], [near, sides[0], height]]
        top = np.column_stack([[near, far, far, near], sides, np.full(4, height)])
        shade = "#eee" if np.floor(middle / tile) % 2 else "#e0e0e0"
        strips += [(np.array(face) @ frame.T, "#ccc"), (top @ frame.T, shade)]
    return strips
