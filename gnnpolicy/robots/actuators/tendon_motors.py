"""A motor on a fixed tendon, as MJCF often writes a differential or a belt, gets a shaft.

The shaft is a hinge whose angle is the tendon's length, which is what that motor's encoder reads.
It and the tendon's joints are then a linkage like any other.
"""

import mujoco
import numpy as np
from mujoco import mjtEq, mjtObj, mjtTrn

from gnnpolicy.errors import listed
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.couplings import qpos_joints, transmission
from gnnpolicy.robots.linkages.stiffness import make_rigid
from gnnpolicy.robots.robot import label

_SHAFT_SHARE = 1e-4  # of the robot's mass


def add_shafts(spec: mujoco.MjSpec, body: Body, notes: list[str]) -> bool:
    """Move the actuators on the legs' fixed tendons onto shafts. Return whether there are any."""
    model = body.model
    actuators = _on_leg_tendons(body)
    if not actuators:
        return False
    tendons = [transmission(model, actuator).target for actuator in actuators]
    names = [f"{label(model, 'actuator', actuator)}_shaft" for actuator in actuators]
    couplings = np.array([_coefficients(model, tendon) for tendon in tendons])  # [shafts, nq]
    # Joints are numbered depth first, so those of the root's new children follow all of its tree.
    root = body.robot.root_body
    in_tree = model.body_rootid[model.jnt_bodyid] == model.body_rootid[root]
    address = np.flatnonzero(in_tree[qpos_joints(model)])[-1] + 1
    dof = np.flatnonzero(in_tree[model.dof_jntid])[-1] + 1
    for key, qpos, qvel in zip(spec.keys, model.key_qpos, model.key_qvel, strict=True):
        key.qpos = np.insert(qpos, address, couplings @ qpos)
        key.qvel = np.insert(qvel, dof, np.zeros(len(names)))

    top = spec.bodies[model.body_rootid[root]]
    joints = spec.joints
    for actuator, name, coupling in zip(actuators, names, couplings, strict=True):
        driven = qpos_joints(model)[coupling != 0]
        for joint in driven:
            joints[joint].name = label(model, "joint", joint)  # a tendon goes by names
        coefficients = {joints[joint].name: coupling[model.jnt_qposadr[joint]] for joint in driven}
        _add_shaft(top, name, body, angle=coupling @ model.qpos0)
        _gear(spec, name, coefficients | {name: -1.0})
        spec.actuators[actuator].trntype = mjtTrn.mjTRN_JOINT
        spec.actuators[actuator].target = name
    notes.append(f"Each motor on a leg's tendon is given a joint, geared to it: {listed(names)}.")
    return True


def _on_leg_tendons(body: Body) -> list[int]:
    """Return the actuators on fixed tendons within a leg, if that leg has one for each joint."""
    model = body.model
    paths = {actuator: transmission(model, actuator) for actuator in body.robot.actuators}
    found = []
    for leg in body.legs:
        in_leg = {
            actuator: path
            for actuator, path in paths.items()
            if {part.joint for part in path.path} <= set(leg.joints)
        }
        if len(in_leg) == len(leg.joints):
            found += [actuator for actuator, path in in_leg.items() if path.kind == "tendon"]
    return found


def _coefficients(model: mujoco.MjModel, tendon: int) -> np.ndarray:
    """Return the weights `[nq]` by which a fixed tendon's length is a sum over `qpos`."""
    wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    addresses = model.jnt_qposadr[model.wrap_objid[wraps]]
    return np.bincount(addresses, model.wrap_prm[wraps], model.nq)


def _add_shaft(parent: mujoco.MjsBody, name: str, body: Body, angle: float) -> None:
    """Add a light body on a free hinge, which is drawn at `angle` radians."""
    shaft = parent.add_body(name=name, explicitinertial=True, ipos=[0, 0, 0])
    shaft.mass = _SHAFT_SHARE * body.mass
    shaft.inertia = [shaft.mass * body.leg_length**2] * 3
    # MuJoCo's own defaults, and not the file's, which may give a joint limits or a spring.
    blank = mujoco.MjSpec().default.joint
    hinge = shaft.add_joint(name=name, type=mujoco.mjtJoint.mjJNT_HINGE)
    for attribute in ("limited", "range", "stiffness", "damping", "armature", "frictionloss"):
        setattr(hinge, attribute, getattr(blank, attribute))
    hinge.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE
    hinge.ref = np.degrees(angle) if parent.compiler.degree else angle


def _gear(spec: mujoco.MjSpec, name: str, coefficients: dict[str, float]) -> None:
    """Hold a weighted sum of joints, by name, at the value that it has in `qpos0`."""
    tendon = spec.add_tendon(name=name, limited=mujoco.mjtLimited.mjLIMITED_FALSE)
    for joint, coefficient in coefficients.items():
        tendon.wrap_joint(joint, coefficient)
    equality = spec.add_equality(name=name, type=mjtEq.mjEQ_TENDON, name1=name, active=True)
    equality.objtype = mjtObj.mjOBJ_TENDON
    equality.data[:5] = 0
    make_rigid(equality, spec.option.timestep)
