"""Write a design into the text of an MJCF.

A number that comes from a class of defaults is overridden on the element, since other elements may
share that class.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.config.body import ServoConfig
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.speed_limit import TOP_SPEED, recorded
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.files.markup import Revision, floats, spelt, tag
from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.design.links import Part, matrix_of
from gnnpolicy.robots.design.motors import Motor, actuators_on
from gnnpolicy.robots.design.stance import Restancer
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.io.xml_scan import Element
from gnnpolicy.robots.pose import statics
from gnnpolicy.robots.robot import label

_RODS = (mjtGeom.mjGEOM_CAPSULE, mjtGeom.mjGEOM_CYLINDER)
_BOXES = (mjtGeom.mjGEOM_BOX, mjtGeom.mjGEOM_ELLIPSOID)
_OTHER_TURNS = ("euler", "axisangle", "xyaxes", "zaxis")
_TINY = 1e-7  # m


class MjcfEditor:
    """Knows which elements made the bodies, geoms, joints and actuators of a robot."""

    def __init__(self, source: Source, body: Body, stretch_meshes: bool) -> None:
        self._source, self._body, self._stretch_meshes = source, body, stretch_meshes
        self._spec = source.parse().spec  # never compiled: its numbers are those of the text
        self._plain = source.load(body.origin, replace(body.config, servo=ServoConfig()))
        self._servos, self._restancer = joint_servos(self._plain), Restancer(body)
        self._bodies = list(zip(source.bodies(), self._spec.bodies[1:], strict=True))
        self._actuators = source.section("actuator")

    @cached_property
    def _derived_springs(self) -> set[int]:
        """The joints that still have a `springdamper` once the robot is loaded."""
        joints = editable(self._body).joints
        return {index for index, joint in enumerate(joints) if joint.springdamper.all()}

    def edit(
        self, revision: Revision, parts: Mapping[int, Part], motors: Mapping[int, Motor]
    ) -> None:
        """Add a design's changes to a revision."""
        model, parts = self._body.model, dict(parts)
        if any(part.move.any() or part.reshaped for part in parts.values()):
            self._restancer.reshape(parts)
            top = int(model.body_rootid[self._body.robot.root_body])
            lift = self._restancer.lift()
            parts[top] = replace(parts.get(top, Part()), move=np.array([0, 0, lift]))
            self._restance(revision)
        scales: dict[Element, np.ndarray] = {}
        for index, part in parts.items():
            element, body = self._bodies[index - 1]
            turn = self._placement(body.frame)[1]
            revision.numbers(element, "pos", body.pos + part.move @ turn, body.pos, _TINY)
            for kind in ("geom", "site", "camera") if part.reshaped else ():
                for inner, item in self._inside(index, kind):
                    if kind != "camera" or item.mode == mujoco.mjtCamLight.mjCAMLIGHT_FIXED:
                        scales[inner] = self._reshape(revision, inner, item, part)
        self._scale_meshes(revision, scales)
        self._weigh(revision, parts)
        for joint, motor in motors.items():
            self._rate(revision, joint, motor)
        self._state_speeds(revision, motors)

    def _inside(self, body: int, kind: str) -> Iterator[tuple[Element, Any]]:
        element, item = self._bodies[body - 1]
        return zip(self._source.children(element, kind), getattr(item, f"{kind}s"), strict=True)

    def _turn(self, item: Any) -> np.ndarray:
        if item.alt.type == mujoco.mjtOrientation.mjORIENTATION_QUAT:
            return matrix_of(item.quat)
        compiler = self._spec.compiler
        quaternion = self._spec.resolve_orientation(compiler.degree, compiler.eulerseq, item.alt)
        return matrix_of(np.array(quaternion))

    def _placement(self, frame: mujoco.MjsFrame | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the origin and axes of a `<frame>` in its body, or the body's own for None."""
        origin, axes = np.zeros(3), np.eye(3)
        while frame:
            origin, axes = frame.pos + self._turn(frame) @ origin, self._turn(frame) @ axes
            frame = frame.frame
        return origin, axes

    def _inertial_frame(self, index: int) -> mujoco.MjsFrame | None:
        """Return the innermost `<frame>` around a body's `<inertial>`, which the spec omits."""
        element, body = self._bodies[index - 1]
        innermost = None
        for frame_element, frame in zip(self._source.frames(element), body.frames, strict=True):
            if self._source.children(frame_element, "inertial"):
                innermost = frame
        return innermost

    def _reshape(self, revision: Revision, element: Element, item: Any, part: Part) -> np.ndarray:
        """Move and stretch a geom, or move a site or a camera. Return the factors of its mesh."""
        origin, frame = self._placement(item.frame)
        if not np.isnan(getattr(item, "fromto", [np.nan])[0]):
            ends = part.moved(origin + item.fromto.reshape(2, 3) @ frame.T)
            revision.numbers(
                element, "fromto", ((ends - origin) @ frame).ravel(), item.fromto, _TINY
            )
            return np.ones(3)
        kind, half, count = "rigid", np.zeros(3), 0
        if element.tag == "geom" and item.meshname:
            kind, half = "mesh" if self._stretch_meshes else "rigid", np.full(3, np.inf)
        elif element.tag == "geom" and item.type in _RODS:
            kind, half, count = "rod", item.size[[0, 0, 1]], 2
            half[2] += item.size[0] * (item.type == mjtGeom.mjGEOM_CAPSULE)
        elif element.tag == "geom" and item.type in _BOXES:
            kind, half, count = "box", item.size, 3
        centre, factors = part.shape(
            kind, origin + frame @ item.pos, frame @ self._turn(item), half
        )
        revision.numbers(element, "pos", (centre - origin) @ frame, item.pos, _TINY)
        if count:
            old = item.size[:count]
            revision.numbers(element, "size", old * factors[-count:], old, _TINY)
        return factors

    def _scale_meshes(self, revision: Revision, scales: dict[Element, np.ndarray]) -> None:
        """Scale each mesh. One that its geoms now need in several sizes is named again for each."""
        users: dict[str, dict[str, list[Element]]] = defaultdict(lambda: defaultdict(list))
        for element, geom in self._source.geoms(self._spec) if self._spec.meshes else ():
            users[geom.meshname][spelt(scales.get(element, np.ones(3)))].append(element)
        assets = [one for one in self._source.section("asset") if one.tag == "mesh"]
        for element, mesh in zip(assets, self._spec.meshes, strict=True):
            name = mesh.name or self._source.stem(mesh.file)
            sizes = sorted(users[name].items(), key=lambda size: size[0] != "1 1 1")
            for number, (factors, geoms) in enumerate(sizes):
                scale = mesh.scale * np.array(factors.split(), dtype=float)
                if not number:
                    revision.numbers(element, "scale", scale, mesh.scale, 0)
                    continue
                other = f"{name} ({number + 1})"
                revision.duplicate(element, {"name": other, "scale": spelt(scale)})
                for geom in geoms:
                    revision.set(geom, "mesh", other)

    def _weigh(self, revision: Revision, parts: dict[int, Part]) -> None:
        model, compiler = self._body.model, self._spec.compiler
        changed = [index for index, part in parts.items() if part.reshaped or part.weight != 1]
        if changed and (compiler.inertiafromgeom == 1 or compiler.settotalmass > 0):
            # These two would overrule an <inertial>, so every body gets one in their place.
            changed = list(range(1, model.nbody))
            for element in self._source.children(self._source.main.root, "compiler"):
                revision.set(element, "settotalmass", None)
                if element["inertiafromgeom"] == "true":
                    revision.set(element, "inertiafromgeom", "auto")
        for index in (index for index in changed if model.body_mass[index]):
            mass, centre, tensor = parts.get(index, Part()).inertial(model, index)
            origin, axes = self._placement(self._inertial_frame(index))
            centre = (centre - origin) @ axes
            tensor = axes.T @ tensor @ axes
            moments, quat = _principal(tensor, axes.T @ matrix_of(model.body_iquat[index]))
            quat *= np.copysign(1, quat @ model.body_iquat[index])
            numbers = {
                "pos": centre,
                "quat": quat,
                "mass": np.array([mass]),
                "diaginertia": moments,
            }
            element = self._bodies[index - 1][0]
            inertial = next(iter(self._source.children(element, "inertial")), None)
            if inertial is None:
                written = {key: spelt(value.round(12)) for key, value in numbers.items()}
                revision.add(element, "inertial", written)
                continue
            if inertial["fullinertia"]:
                del numbers["quat"], numbers["diaginertia"]
                numbers["fullinertia"] = tensor[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
            for key in _OTHER_TURNS:
                revision.set(inertial, key, None)
            for key, value in numbers.items():
                old = floats(inertial, key, np.eye(len(value))[0] * (key == "quat"))
                revision.numbers(inertial, key, value, old, 1e-6 * np.abs(value).max())

    def _rate(self, revision: Revision, index: int, motor: Motor) -> None:
        """Give a joint and its actuators a motor's torque, speed and rotor."""
        model = self._body.model
        body = int(model.jnt_bodyid[index])
        element, joint = list(self._inside(body, "joint"))[index - model.body_jntadr[body]]
        damping = np.array(joint.damping)
        if (joint.springdamper > 0).all():
            damping[0] = self._fix_spring(revision, element, joint, index)
        revision.scale(element, "damping", damping, motor.damping)
        revision.scale(element, "armature", joint.armature, motor.rotor)
        revision.scale(element, "frictionloss", joint.frictionloss, motor.strength)
        gear_factors = self._limit_torque(revision, element, joint, index, motor)
        for actuator in actuators_on(self._plain.model, index):
            # MuJoCo multiplies these two by the square of the gear, which may have changed too.
            squared = gear_factors.get(actuator, 1.0) ** 2
            owner, item = self._actuators[actuator], self._spec.actuators[actuator]
            revision.scale(owner, "damping", item.damping, motor.damping / squared)
            revision.scale(owner, "armature", item.armature, motor.rotor / squared)

    def _fix_spring(
        self, revision: Revision, element: Element, joint: mujoco.MjsJoint, index: int
    ) -> float:
        """Replace `springdamper` by the stiffness and damping that it gave. Return that damping.

        MuJoCo derives both from the joint's inertia, so they would change with every link's length.
        """
        # Where loading has replaced it to fit a servo, the body's damping holds more than it gave.
        model = self._body.model if index in self._derived_springs else self._plain.model
        damping = float(model.dof_damping[model.jnt_dofadr[index]])
        revision.set(element, "springdamper", "0 0")
        for name, linear in (("stiffness", model.jnt_stiffness[index]), ("damping", damping)):
            higher_terms = np.trim_zeros(getattr(joint, name)[1:], "b")
            revision.set(element, name, spelt([linear, *higher_terms]))
        return damping

    def _limit_torque(
        self, revision: Revision, element: Element, joint: mujoco.MjsJoint, index: int, motor: Motor
    ) -> dict[int, float]:
        """Give a joint a motor's highest torque. Return the factors on its actuators' gears."""
        if not np.isfinite(self._servos.torque[index]):
            revision.set(element, "actuatorfrcrange", spelt([-motor.torque, motor.torque]))
            revision.set(element, "actuatorfrclimited", "true")
            return {}
        plain, factor = self._plain.model, motor.torque / self._servos.torque[index]
        ranges = [(element, "actuatorfrcrange", joint.actfrcrange)]
        gear_factors = {}
        for actuator, driven in statics.joint_actuators(plain, self._plain.robot).items():
            if driven != index:
                continue
            own, item = self._actuators[actuator], self._spec.actuators[actuator]
            if statics.is_motor(plain, actuator) and (item.gear[0] != 1 or item.ctrlrange[1] == 1):
                ranges.append((own, "gear", item.gear[: max(len(own["gear"].split()), 1)]))
                gear_factors[actuator] = factor
                continue
            ranges.append((own, "forcerange", item.forcerange))
            if statics.is_motor(plain, actuator):  # whose control is its torque
                ranges.append((own, "ctrlrange", item.ctrlrange))
        for owner, name, old in ranges:
            revision.numbers(owner, name, old * factor, old)
        return gear_factors

    def _state_speeds(self, revision: Revision, motors: Mapping[int, Motor]) -> None:
        """Write the top speeds that do not follow from the joints' own damping."""
        model, added = self._body.model, []
        numerics = {one["name"]: one for one in self._source.section("custom")}
        for joint, motor in motors.items():
            if not motor.speed or not recorded(model, joint):
                continue
            if (name := TOP_SPEED.format(label(model, "joint", joint))) in numerics:
                old = floats(numerics[name], "data", [0])
                revision.numbers(numerics[name], "data", motor.speed, old[0])
            else:
                added.append(tag("numeric", {"name": name, "data": spelt(motor.speed)}))
        if added:
            revision.add_group(self._source.main.root, "custom", added)

    def _restance(self, revision: Revision) -> None:
        """Bend the legs of the keyframe that the robot stands in, with its servos' targets."""
        model, home, keys = self._body.model, self._body.home, self._source.section("keyframe")
        if not 0 <= home.keyframe < len(keys):
            return
        key, (qpos, rise) = keys[home.keyframe], self._restancer.solve()
        change = qpos - home.data.qpos
        root = self._body.robot.root_joints[0]
        if model.jnt_type[root] == mjtJoint.mjJNT_FREE:
            change[model.jnt_qposadr[root] + 2] += rise
        old = floats(key, "qpos", model.qpos0)
        if len(old) != model.nq:
            return
        revision.numbers(key, "qpos", old + change, old, 1e-6)
        old = floats(key, "ctrl", [])
        if len(old) == model.nu and old.any():
            ctrl, servos = old.copy(), self._servos
            for joint in np.flatnonzero((servos.action >= 0) & ~servos.motor):
                control = self._plain.actions[servos.action[joint]].ctrl
                ctrl[control] += servos.slope[joint] * change[model.jnt_qposadr[joint]]
            revision.numbers(key, "ctrl", ctrl, old, 1e-6)


def _principal(tensor: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a tensor's principal moments, and the quaternion of axes like those `near`."""
    local = near.T @ tensor @ near
    moments, axes = np.linalg.eigh(local)
    if np.abs(local - np.diag(local.diagonal())).max() < 1e-7 * moments.max():
        moments, axes = local.diagonal(), np.eye(3)
    order = list(max(permutations(range(3)), key=lambda order: np.abs(axes[:, order]).trace()))
    axes = axes[:, order] * np.where(axes[:, order].diagonal() < 0, -1, 1)
    axes[:, 2] *= np.sign(np.linalg.det(axes))
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, (near @ axes).ravel())
    return moments[order], quaternion
