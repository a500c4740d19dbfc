"""An offscreen camera that follows a robot, with or without a display."""

import copy
import ctypes.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import mujoco
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.io.files import compile_spec

WIDTH = 640  # pixels
HEIGHT = 480
FIRST_HIDDEN_GROUP = 3
"""By default MuJoCo draws only the geoms whose group is lower."""
_SPARE_GEOMS = 1000  # room in the scene for what is not a geom of the model, such as tendons
# The share of its distance from the robot that the camera's target closes in a frame, in x, y and
# z. It follows the height slowly, so that a gait's bounce can be seen.
_FOLLOW_GAIN = np.array([1, 1, 0.1])
_MARK_RGBA = np.array([0.9, 0.1, 0.1, 0.6], np.float32)
_MARK_RADIUS = 0.06  # in body sizes
_LIGHT_DISTANCE = 4  # in body sizes


@contextmanager
def following_camera(body: Body) -> Iterator[Callable[..., np.ndarray]]:
    """Yield a function from a pose `[nq]`, and perhaps a point `[3]` to mark, to an RGB image.

    The image is `[HEIGHT, WIDTH, 3]` of uint8.
    """
    model = _with_scenery(body)
    data = mujoco.MjData(model)
    scene = mujoco.MjvScene(model, maxgeom=2 * model.ngeom + _SPARE_GEOMS)
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False  # slow in software
    camera = _aimed_camera(body)
    options = mujoco.MjvOption()
    is_robot_geom = np.isin(model.geom_bodyid, body.robot.bodies)
    if not np.any(model.geom_group[is_robot_geom] < FIRST_HIDDEN_GROUP):
        options.geomgroup[FIRST_HIDDEN_GROUP] = True  # or the robot would be invisible

    with _opengl(model) as context:

        def shoot(qpos: np.ndarray, mark: np.ndarray | None = None) -> np.ndarray:
            data.qpos[:] = qpos
            mujoco.mj_forward(model, data)
            if body.robot.mobile:
                centre_of_mass = data.subtree_com[body.robot.root_body]
                camera.lookat += (centre_of_mass - camera.lookat) * _FOLLOW_GAIN
            # Shadows are drawn only near the light, so it moves with the camera's target.
            data.light_xpos[:] = camera.lookat - _LIGHT_DISTANCE * body.size * data.light_xdir
            everything = mujoco.mjtCatBit.mjCAT_ALL.value
            mujoco.mjv_updateScene(model, data, options, None, camera, everything, scene)
            if mark is not None:
                _add_mark(scene, mark, _MARK_RADIUS * body.size)
            return _render(scene, context)

        yield shoot


def _aimed_camera(body: Body) -> mujoco.MjvCamera:
    """Return a camera that sees the whole body from its right. Its angles are in degrees."""
    camera = mujoco.MjvCamera()
    if body.robot.mobile:
        centre = body.home.data.subtree_com[body.robot.root_body]
        camera.distance = 2.8 * bounding_radius(body, centre)
    else:
        centre = body.nodes[0].com
        camera.distance = 3.2 * bounding_radius(body, centre)
    lies_flat = body.robot.mobile and not body.stands
    camera.elevation = -60 if lies_flat else -18
    camera.azimuth = np.degrees(body.home.heading) + (90 if body.robot.root == "planar" else 115)
    camera.lookat = centre
    return camera


def _add_mark(scene: mujoco.MjvScene, position: np.ndarray, radius: float) -> None:
    geom = scene.geoms[scene.ngeom]
    size = np.full(3, radius)
    rotation = np.eye(3).ravel()
    mujoco.mjv_initGeom(geom, mujoco.mjtGeom.mjGEOM_SPHERE, size, position, rotation, _MARK_RGBA)
    scene.ngeom += 1


def _render(scene: mujoco.MjvScene, context: mujoco.MjrContext) -> np.ndarray:
    viewport = mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    mujoco.mjr_render(viewport, scene, context)
    mujoco.mjr_readPixels(image, None, viewport, context)
    return image[::-1].copy()  # OpenGL's first row is the lowest


def bounding_radius(body: Body, centre: np.ndarray) -> float:
    """Return the radius (m) of a sphere about `centre` that holds the robot in its home pose."""
    geoms = np.isin(body.model.geom_bodyid, body.robot.bodies)
    distances = np.linalg.norm(body.home.data.geom_xpos[geoms] - centre, axis=1)
    return float(np.max(distances + body.model.geom_rbound[geoms], initial=0.5 * body.size))


def _with_scenery(body: Body) -> mujoco.MjModel:
    """Return a copy of the model with a tiled floor, without which nothing seems to move."""
    if body.source is None:
        model = copy.copy(body.model)
    else:
        spec = editable(body)
        _add_scenery(spec, body.size)
        model = compile_spec(spec)
    model.vis.global_.offwidth = WIDTH
    model.vis.global_.offheight = HEIGHT
    model.vis.quality.shadowsize = 1024
    model.vis.quality.offsamples = 4
    model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value, :2] = 0  # endless
    model.vis.headlight.ambient = [0.3] * 3
    model.vis.headlight.diffuse = [0.3] * 3
    model.stat.extent = 4 * body.size
    return model


def _add_scenery(spec: mujoco.MjSpec, size: float) -> None:
    """Give the planes tiles of `size` metres, add a sky, and replace the lights by one sun."""
    kinds = mujoco.mjtTexture
    patterns = mujoco.mjtBuiltin
    name = "gnnpolicy/floor"
    tiles = {"type": kinds.mjTEXTURE_2D, "builtin": patterns.mjBUILTIN_CHECKER}
    spec.add_texture(
        name=name, rgb1=[0.8] * 3, rgb2=[0.62, 0.66, 0.7], width=64, height=64, **tiles
    )
    material = spec.add_material(name=name, texuniform=True, texrepeat=[1 / size] * 2)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            geom.material = name
            geom.rgba = [1, 1, 1, 1]
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = {"type": kinds.mjTEXTURE_SKYBOX, "builtin": patterns.mjBUILTIN_GRADIENT}
        spec.add_texture(name="gnnpolicy/sky", rgb1=[0.6, 0.75, 0.9], rgb2=[1] * 3, width=32, **sky)
    for light in spec.lights:
        light.active = False
    sun = spec.worldbody.add_light(dir=[0.3, 0.3, -1], diffuse=[0.55] * 3, name="gnnpolicy/sun")
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL


def _backend() -> str:
    """Return what MUJOCO_GL asks for, or else what should work here."""
    requested = os.getenv("MUJOCO_GL", "").strip().lower()
    if requested:
        return "glfw" if requested in ("glx", "wgl") else requested
    if sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"):
        return "cgl" if sys.platform == "darwin" else "glfw"
    return "osmesa" if ctypes.util.find_library("OSMesa") else "egl"


@contextmanager
def _opengl(model: mujoco.MjModel) -> Iterator[mujoco.MjrContext]:
    """Yield a context that renders offscreen."""
    try:
        with warnings.catch_warnings(action="ignore"):
            window = import_module(f"mujoco.{_backend()}").GLContext(WIDTH, HEIGHT)
            window.make_current()
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50.value)
    except Exception as error:  # each backend fails in its own way
        raise Error(
            f"OpenGL did not start ({' '.join(str(error).split())[:120]}). Without a display, "
            "install a software renderer (Debian and Ubuntu: apt install libosmesa6) and set "
            "MUJOCO_GL=osmesa, or with a GPU install libegl1 and set MUJOCO_GL=egl."
        ) from error
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN.value, context)
    try:
        yield context
    finally:
        context.free()
        window.free()
