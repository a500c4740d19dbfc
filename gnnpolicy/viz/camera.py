"""An offscreen camera that follows a robot, with or without a display."""

import copy
import ctypes.util
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.io.files import compile_spec

WIDTH, HEIGHT = 640, 480


@contextmanager
def following_camera(body: Body) -> Iterator[Callable[..., np.ndarray]]:
    """Yield a function from a pose, and perhaps a point to mark, to an RGB image."""
    model = _with_scenery(body)
    data, scene = mujoco.MjData(model), mujoco.MjvScene(model, maxgeom=2 * model.ngeom + 1000)
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False  # slow in software
    camera, options, frame = (
        mujoco.MjvCamera(),
        mujoco.MjvOption(),
        mujoco.MjrRect(0, 0, WIDTH, HEIGHT),
    )
    own = np.isin(model.geom_bodyid, body.robot.bodies)
    if not np.any(model.geom_group[own] < 3):
        options.geomgroup[3] = True  # the robot has only shapes that are hidden by custom
    centre = (
        body.home.data.subtree_com[body.robot.root_body] if body.robot.mobile else body.nodes[0].com
    )
    camera.distance = (2.8 if body.robot.mobile else 3.2) * _radius(body, centre)
    camera.elevation = -18 if body.stands or not body.robot.mobile else -60
    camera.azimuth = np.degrees(body.home.heading) + (90 if body.robot.root == "planar" else 115)
    camera.lookat = centre

    with _opengl(model) as context:

        def shoot(qpos: np.ndarray, mark: np.ndarray | None = None) -> np.ndarray:
            data.qpos[:] = qpos
            mujoco.mj_forward(model, data)
            # Shadows are drawn only near the light.
            data.light_xpos[:] = camera.lookat - 4 * body.size * data.light_xdir
            if body.robot.mobile:
                # The height is followed lazily, so that a gait's bounce can be seen.
                camera.lookat += (data.subtree_com[body.robot.root_body] - camera.lookat) * [
                    1,
                    1,
                    0.1,
                ]
            everything = mujoco.mjtCatBit.mjCAT_ALL.value
            mujoco.mjv_updateScene(model, data, options, None, camera, everything, scene)
            if mark is not None:
                size, red = np.full(3, 0.06 * body.size), np.array([0.9, 0.1, 0.1, 0.6], np.float32)
                sphere, upright = mujoco.mjtGeom.mjGEOM_SPHERE, np.eye(3).ravel()
                mujoco.mjv_initGeom(scene.geoms[scene.ngeom], sphere, size, mark, upright, red)
                scene.ngeom += 1
            image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
            mujoco.mjr_render(frame, scene, context)
            mujoco.mjr_readPixels(image, None, frame, context)
            return image[::-1].copy()

        yield shoot


def _radius(body: Body, centre: np.ndarray) -> float:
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
    model.vis.global_.offwidth, model.vis.global_.offheight = WIDTH, HEIGHT
    model.vis.quality.shadowsize, model.vis.quality.offsamples = 1024, 4
    model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value, :2] = 0  # endless
    model.vis.headlight.ambient, model.vis.headlight.diffuse = [0.3] * 3, [0.3] * 3
    model.stat.extent = 4 * body.size
    return model


def _add_scenery(spec: mujoco.MjSpec, size: float) -> None:
    kinds, patterns = mujoco.mjtTexture, mujoco.mjtBuiltin
    name = "gnnpolicy/floor"
    tiles = {"type": kinds.mjTEXTURE_2D, "builtin": patterns.mjBUILTIN_CHECKER}
    spec.add_texture(
        name=name, rgb1=[0.8] * 3, rgb2=[0.62, 0.66, 0.7], width=64, height=64, **tiles
    )
    material = spec.add_material(name=name, texuniform=True, texrepeat=[1 / size] * 2)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
            geom.material, geom.rgba = name, [1, 1, 1, 1]
    if not any(texture.type == kinds.mjTEXTURE_SKYBOX for texture in spec.textures):
        sky = {"type": kinds.mjTEXTURE_SKYBOX, "builtin": patterns.mjBUILTIN_GRADIENT}
        spec.add_texture(name="gnnpolicy/sky", rgb1=[0.6, 0.75, 0.9], rgb2=[1] * 3, width=32, **sky)
    for light in spec.lights:
        light.active = False
    sun = spec.worldbody.add_light(dir=[0.3, 0.3, -1], diffuse=[0.55] * 3, name="gnnpolicy/sun")
    sun.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL


def _backend() -> str:
    """Return what MUJOCO_GL asks for, or else what should work here."""
    asked = os.getenv("MUJOCO_GL", "").strip().lower()
    if asked:
        return "glfw" if asked in ("glx", "wgl") else asked
    if sys.platform != "linux" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"):
        return "cgl" if sys.platform == "darwin" else "glfw"
    return "osmesa" if ctypes.util.find_library("OSMesa") else "egl"


@contextmanager
def _opengl(model: mujoco.MjModel) -> Iterator[Any]:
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
