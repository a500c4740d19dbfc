"""`Scene`: a player's robot and ground, in viser."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.viz.camera import _radius
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.surfaces import Surface, joined, surface

if TYPE_CHECKING:
    from viser import ViserServer

ASKED, MEASURED = (230, 120, 20), (30, 110, 220)
_TILES = (205, 208, 212), (170, 178, 188)
_PLANE, _HFIELD = mjtGeom.mjGEOM_PLANE.value, mjtGeom.mjGEOM_HFIELD.value
_FACETED = [kind.value for kind in (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF)]
_SECONDS_BEHIND = 0.25  # the view lags, so that a gait's bounce and a shove can be seen


class Scene:
    """The world slides under the cameras to keep the robot in view, so they stay the user's."""

    def __init__(self, server: "ViserServer", player: Player) -> None:
        self._server, self._player, self._body = server, player, player.body
        body, scene = player.body, server.scene
        self._centre, self._drawn_at = self._focus(), player.seconds
        scene.configure_environment_map(None)  # its reflections are slow without a GPU
        scene.add_light_ambient("/light", intensity=1.3)
        self._world = scene.add_frame("/world", show_axes=False)
        geoms = visible_geoms(body)
        self._links = {
            link: scene.add_frame(f"/world/{link}", show_axes=False)
            for link in np.unique(body.model.geom_bodyid[geoms]).tolist()
        }
        self._add_geoms(geoms)
        self._marks: list[Any] = []
        if isinstance(player.task, Reach):
            self._marks = [scene.add_icosphere("/world/target", 0.04 * body.size, color=ASKED)]
        elif isinstance(player.task, Walk):
            self._marks = [self._arrow("asked", ASKED), self._arrow("measured", MEASURED)]
        self._aim_camera()
        self.draw()

    def _focus(self) -> np.ndarray:
        state = self._player.state
        return (state.root_position[0] if self._body.robot.mobile else self._body.nodes[0].com) + 0

    def _aim_camera(self) -> None:
        body, camera = self._body, self._server.initial_camera
        distance = 3.6 * _radius(body, body.nodes[0].com)
        # On terrain a robot starts facing any way.
        heading = self._player.state.heading[0] if self._player.task.terrain else body.home.heading
        angle = heading - (np.pi / 2 if body.robot.root == "planar" else 2.2)
        camera.position = distance * np.array([np.cos(angle), np.sin(angle), 0.4])
        camera.look_at, camera.fov, camera.near = (0.0, 0.0, 0.0), np.radians(45), distance / 100

    def _add_geoms(self, geoms: np.ndarray) -> None:
        """Add one mesh for each link and colour, since each costs the browser a call to draw it."""
        model, scene, tile = self._body.model, self._server.scene, self._body.size
        parts: dict[tuple[int, tuple[float, ...], bool], list[Surface]] = defaultdict(list)
        for geom in geoms.tolist():
            link, kind = int(model.geom_bodyid[geom]), model.geom_type[geom]
            if kind == _PLANE:
                self._add_plane(f"/world/{link}/plane{geom}", geom)
            elif kind == _HFIELD:  # in tiles, without which nothing seems to move
                vertices, faces = surface(model, geom)
                dark = (vertices[faces[:, 0], :2] // tile).sum(axis=1) % 2
                for shade, rgb in enumerate(_TILES):
                    if len(own := faces[dark == shade]):
                        rgba = (*(np.array(rgb) / 255), 1.0)
                        parts[link, rgba, True].append(Surface(vertices, own))
            else:
                parts[link, colour(model, geom), kind in _FACETED].append(surface(model, geom))
        for number, ((link, rgba, faceted), surfaces) in enumerate(parts.items()):
            scene.add_mesh_simple(
                f"/world/{link}/mesh{number}",
                *joined(surfaces),
                color=(255 * np.clip(rgba[:3], 0, 1)).round().astype(np.uint8),
                opacity=rgba[3] if rgba[3] < 1 else None,
                flat_shading=faceted,
            )

    def _add_plane(self, name: str, geom: int) -> None:
        model, size = self._body.model, self._body.size
        cell = 10.0 ** round(float(np.log10(size / 3)))
        self._server.scene.add_grid(
            name,
            10_000 * cell,
            10_000 * cell,
            cell_size=cell,
            section_size=10 * cell,
            fade_distance=40 * size,
            shadow_opacity=0.3,
            position=model.geom_pos[geom],
            wxyz=model.geom_quat[geom],
        )

    def _arrow(self, name: str, rgb: tuple[int, int, int]) -> Any:
        """Add an arrow along x, which is then turned and stretched."""
        size = self._body.size
        shape = {
            "shaft_radius": 0.02 * size,
            "head_radius": 0.05 * size,
            "head_length": 0.12 * size,
        }
        points = np.array([[[0, 0, 0], [size, 0, 0]]])
        return self._server.scene.add_arrows(f"/world/{name}", points, rgb, **shape)  # type: ignore

    def draw(self) -> None:
        """Show the simulation as it is now."""
        player, state = self._player, self._player.state
        gap = self._focus() - self._centre
        share = 1 - np.exp((self._drawn_at - player.seconds) / _SECONDS_BEHIND)
        self._centre += gap * (1 if np.linalg.norm(gap) > 2 * self._body.size else share)
        self._drawn_at = player.seconds
        with self._server.atomic():
            self._world.position = -self._centre
            for link, frame in self._links.items():
                frame.position, frame.wxyz = state.xpos[0, link], state.xquat[0, link]
            if isinstance(player.task, Reach):
                self._marks[0].position = player.asked
            elif self._marks:
                for layer, velocity in enumerate([player.asked, player.measured]):
                    self._point(self._marks[layer], velocity, (0.6 - 0.1 * layer) * self._body.size)

    def _point(self, arrow: Any, velocity: np.ndarray, above: float) -> None:
        state, body = self._player.state, self._body
        length = float(np.hypot(*velocity[:2])) / (0.4 * body.pace)
        half = (state.heading[0] + np.arctan2(velocity[1], velocity[0])) / 2
        arrow.position = state.root_position[0] + [0, 0, above]
        arrow.wxyz = np.cos(half), 0, 0, np.sin(half)
        arrow.scale, arrow.visible = (max(round(length, 2), 0.05), 1.0, 1.0), length > 0.05


def visible_geoms(body: Body) -> np.ndarray:
    """Return the ground and what MuJoCo shows, with the robot's hidden geoms if it has no other."""
    model = body.model
    opaque = np.array([colour(model, geom)[3] > 0 for geom in range(model.ngeom)], dtype=bool)
    shown, own = opaque & (model.geom_group < 3), np.isin(model.geom_bodyid, body.robot.bodies)
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    ground = np.isin(model.geom_type, [_PLANE, _HFIELD]) & solid
    return np.flatnonzero(shown | ground | (own & opaque & ~shown[own].any()))


def colour(model: mujoco.MjModel, geom: int) -> tuple[float, ...]:
    """Return a geom's RGBA, from 0 to 1. As in MuJoCo, its own beats its material's."""
    own, material = tuple(model.geom_rgba[geom].tolist()), model.geom_matid[geom]
    plain = own == (0.5, 0.5, 0.5, 1.0)
    return tuple(model.mat_rgba[material].tolist()) if plain and material >= 0 else own
