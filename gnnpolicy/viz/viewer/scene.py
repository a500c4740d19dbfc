"""`Scene`: a player's robot and ground, in viser."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.walking.walk import Walk
from gnnpolicy.viz.camera import FIRST_HIDDEN_GROUP, bounding_radius
from gnnpolicy.viz.viewer.player import Player
from gnnpolicy.viz.viewer.surfaces import Surface, joined, surface

if TYPE_CHECKING:
    from viser import ClientHandle, ViserServer

ASKED = (230, 120, 20)
MEASURED = (30, 110, 220)
SCANNED = (20, 170, 60)
_TILES = (205, 208, 212), (170, 178, 188)
_PLANE = mjtGeom.mjGEOM_PLANE.value
_HFIELD = mjtGeom.mjGEOM_HFIELD.value
_FACETED = [kind.value for kind in (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_MESH, mjtGeom.mjGEOM_SDF)]
_SECONDS_BEHIND = 0.25  # the view lags, so that a gait's bounce and a shove can be seen
_FURTHEST_BEHIND = 2  # body sizes; beyond it, as after a reset, the view jumps to the robot
_ARROW_SPEED = 0.4  # the speed whose arrow is one body size long, over the body's scale of speed
_SHORTEST_ARROW = 0.05  # body sizes
_SCAN_POINT_SIZE = 0.07  # leg lengths
_PHONE_ASPECT = 0.7  # width over height
_SAMPLED_PIXELS = 10_007
_DEFAULT_RGBA = (0.5, 0.5, 0.5, 1.0)  # what MuJoCo gives a geom that names no colour


class Scene:
    """The world slides under the cameras to keep the robot in view, so they stay the user's."""

    def __init__(self, server: "ViserServer", player: Player) -> None:
        self._server = server
        self._player = player
        self._body = player.body
        body = player.body
        scene = server.scene
        self._centre = self._focus()
        self._drawn_at = player.seconds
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
        self._scan = None
        if player.takes_style:
            self._scan = scene.add_point_cloud(
                "/world/scan",
                np.zeros((1, 3)),
                SCANNED,
                point_size=_SCAN_POINT_SIZE * body.leg_length,
                point_shape="circle",
                visible=False,
            )
        self._aim_camera()
        server.on_client_connect(self._place_camera)
        self.draw()

    def _focus(self) -> np.ndarray:
        """Return a copy of the point to keep in view, `[3]` in the world."""
        if self._body.robot.mobile:
            return self._player.state.root_position[0].copy()
        return self._body.nodes[0].com.copy()

    def _aim_camera(self) -> None:
        body = self._body
        camera = self._server.initial_camera
        distance = 3.6 * bounding_radius(body, body.nodes[0].com)
        # On terrain a robot starts facing any way.
        heading = self._player.state.heading[0] if self._player.task.terrain else body.home.heading
        azimuth = heading - (np.pi / 2 if body.robot.root == "planar" else 2.2)
        camera.position = distance * np.array([np.cos(azimuth), np.sin(azimuth), 0.4])
        camera.look_at = (0.0, 0.0, 0.0)
        camera.fov = np.radians(45)
        camera.near = distance / 100

    def reset_view(self) -> None:
        """Put every page's camera back where it began."""
        for client in self._server.get_clients().values():
            self._place_camera(client)

    def _place_camera(self, client: "ClientHandle") -> None:
        """On a phone the panel covers the lower half, so the robot is shown above that."""
        position = np.array(self._server.initial_camera.position)
        is_upright = client.camera.aspect < _PHONE_ASPECT
        lowered = np.array([0, 0, -0.5 * np.linalg.norm(position)]) * is_upright
        client.camera.position = position * (1 + is_upright)
        client.camera.look_at = lowered

    def _add_geoms(self, geoms: np.ndarray) -> None:
        """Add one mesh for each link and colour, since each costs the browser a call to draw it."""
        model = self._body.model
        scene = self._server.scene
        parts: dict[tuple[int, tuple[float, ...], bool], list[Surface]] = defaultdict(list)
        for geom in geoms.tolist():
            link = int(model.geom_bodyid[geom])
            kind = model.geom_type[geom]
            if kind == _PLANE:
                self._add_plane(f"/world/{link}/plane{geom}", geom)
            elif kind == _HFIELD:
                for rgba, tiles in _chequered(surface(model, geom), self._body.size):
                    parts[link, rgba, True].append(tiles)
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
        """Add a grid that seems endless, whose cells are a power of ten metres wide."""
        model = self._body.model
        size = self._body.size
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
        player = self._player
        state = self._player.state
        gap = self._focus() - self._centre
        if np.linalg.norm(gap) > _FURTHEST_BEHIND * self._body.size:
            self._centre += gap
        else:  # a first-order lag, in simulated time
            elapsed = player.seconds - self._drawn_at
            self._centre += gap * (1 - np.exp(-elapsed / _SECONDS_BEHIND))
        self._drawn_at = player.seconds
        with self._server.atomic():
            self._world.position = -self._centre
            for link, frame in self._links.items():
                frame.position = state.xpos[0, link]
                frame.wxyz = state.xquat[0, link]
            if isinstance(player.task, Reach):
                self._marks[0].position = player.asked
            elif self._marks:
                command_arrow, measured_arrow = self._marks
                self._point(command_arrow, player.asked, above=0.6 * self._body.size)
                self._point(measured_arrow, player.measured, above=0.5 * self._body.size)
            self._draw_scan()

    def _draw_scan(self) -> None:
        """Show the scan's points on the ground, while the policy is sighted."""
        if self._scan is None:
            return
        self._scan.visible = self._player.sighted
        if self._player.sighted:
            # viser sends points as float16, so they are given from a frame that is near them.
            resting_on_ground = np.array([0, 0, self._scan.point_size / 2])
            self._scan.position = self._centre + resting_on_ground
            self._scan.points = self._player.scan - self._centre

    def _point(self, arrow: Any, velocity: np.ndarray, above: float) -> None:
        """Make an arrow show a velocity (ahead, left, turn), `above` metres over the root."""
        state = self._player.state
        ahead, left, _ = velocity
        length = float(np.hypot(ahead, left)) / (_ARROW_SPEED * self._body.pace)
        yaw = state.heading[0] + np.arctan2(left, ahead)
        arrow.position = state.root_position[0] + [0, 0, above]
        arrow.wxyz = np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)
        arrow.scale = (max(round(length, 2), _SHORTEST_ARROW), 1.0, 1.0)
        arrow.visible = length > _SHORTEST_ARROW


def _chequered(ground: Surface, tile: float) -> Iterator[tuple[tuple[float, ...], Surface]]:
    """Yield the RGBA and the triangles of the light tiles, and then of the dark ones.

    A tile is `tile` metres wide. On ground of one colour, nothing would seem to move.
    """
    first_corners = ground.vertices[ground.faces[:, 0], :2]
    shades = (first_corners // tile).sum(axis=1) % 2
    for shade, rgb in enumerate(_TILES):
        faces = ground.faces[shades == shade]
        if len(faces):
            yield (*(np.array(rgb) / 255), 1.0), Surface(ground.vertices, faces)


def visible_geoms(body: Body) -> np.ndarray:
    """Return the ground and what MuJoCo shows, with the robot's hidden geoms if it has no other."""
    model = body.model
    opaque = np.array([colour(model, geom)[3] > 0 for geom in range(model.ngeom)], dtype=bool)
    shown = opaque & (model.geom_group < FIRST_HIDDEN_GROUP)
    of_robot = np.isin(model.geom_bodyid, body.robot.bodies)
    if not shown[of_robot].any():
        shown |= of_robot & opaque
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    ground = np.isin(model.geom_type, [_PLANE, _HFIELD]) & solid
    return np.flatnonzero(shown | ground)


def colour(model: mujoco.MjModel, geom: int) -> tuple[float, ...]:
    """Return a geom's RGBA, from 0 to 1, tinted by its texture's mean colour.

    As in MuJoCo, its own beats its material's.
    """
    rgba = model.geom_rgba[geom].astype(float)
    material = model.geom_matid[geom]
    if material >= 0:
        if tuple(rgba) == _DEFAULT_RGBA:
            rgba = model.mat_rgba[material].astype(float)
        if (texture := model.mat_texid[material, mujoco.mjtTextureRole.mjTEXROLE_RGB]) >= 0:
            rgba[:3] *= _mean_colour(model, texture)
    return tuple(rgba.tolist())


def _mean_colour(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """Return a texture's RGB, or its grey, from 0 to 1."""
    channels = int(model.tex_nchannel[texture])
    count = int(model.tex_width[texture]) * int(model.tex_height[texture])
    pixels = model.tex_data[model.tex_adr[texture] :][: count * channels].reshape(-1, channels)
    sampled = pixels[:: 1 + count // _SAMPLED_PIXELS, : 3 if channels >= 3 else 1]
    return sampled.mean(axis=0) / 255
