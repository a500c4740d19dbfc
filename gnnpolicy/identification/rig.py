"""`Rig`: a body, addressed in the order in which a recording has its joints."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtEq, mjtJoint
from scipy.spatial.transform import Rotation

from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.rotors import joint_armature
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.geometry import hull_of, unit
from gnnpolicy.robots.robot import label
from gnnpolicy.robots.scene.floor import solid_geoms

ROOT_DOFS = 6
_DIRECTIONS = unit(np.array([way for way in product((-1, 0, 1), repeat=3) if any(way)]))
_SCALAR_JOINTS = (mjtJoint.mjJNT_HINGE.value, mjtJoint.mjJNT_SLIDE.value)


class Rig:
    """Arrays are `[joints]`, in the order of `names`, unless they say otherwise."""

    def __init__(self, body: Body, about: Mapping[str, Any]) -> None:
        """`about` is the metadata of the export that made the recording."""
        model = body.model
        self.body = body
        self.model = model
        self.names: list[str] = about["joints"]
        self.joints = _find_joints(body, self.names)
        """MuJoCo's ids."""
        self.qpos = model.jnt_qposadr[self.joints]
        self.qvel = model.jnt_dofadr[self.joints]
        self.is_free = body.robot.root == "free"
        root_joint = body.robot.root_joints[0] if self.is_free else 0
        self.root_qpos = int(model.jnt_qposadr[root_joint])
        self.root_dofs = model.jnt_dofadr[root_joint] + np.arange(ROOT_DOFS * self.is_free)
        self.dofs = np.concatenate([self.root_dofs, self.qvel])
        """Those of the equations of motion: a free root's six, and then the joints'."""
        self.home = body.home.data.qpos[self.qpos]
        is_limited = model.jnt_limited[self.joints].astype(bool)
        self.low = np.where(is_limited, model.jnt_range[self.joints, 0], -np.inf)
        self.high = np.where(is_limited, model.jnt_range[self.joints, 1], np.inf)
        self.weight = body.mass * float(np.linalg.norm(model.opt.gravity))
        """In N."""
        places = {joint: place for place, joint in enumerate(self.joints.tolist())}
        self.legs = [[places[joint] for joint in leg.joints] for leg in body.legs]
        """Each leg's joints, from the hip down."""
        self._read_motors(about["servos"])
        self._read_imu(about.get("imu", {}))
        self._outline_links()

    def _read_motors(self, servos: Mapping[str, Any]) -> None:
        model = self.model
        in_file = joint_servos(self.body)
        self.driven = np.array([self.names.index(name) for name in servos["joint"]])
        """The place in `names` of each control's joint."""
        self.torque = in_file.torque[self.joints]
        """The highest that a driver asks for, in N m."""
        stated = np.array([most or np.inf for most in servos["torque"]], float)
        self.torque[self.driven] = stated
        self.rating = np.where(np.isfinite(self.torque), self.torque, in_file.kp[self.joints])
        """A torque of the motor's size, which is finite."""
        self.takes_speed = np.zeros(len(self.names), bool)
        self.takes_speed[self.driven] = servos.get("takes_speed", False)
        couplings = model.eq_type == mjtEq.mjEQ_JOINT.value
        coupled = [*model.eq_obj1id[couplings], *model.eq_obj2id[couplings]]
        self.is_modelled = np.isin(np.arange(len(self.names)), self.driven)
        """Whether a motor's torque is all that drives the joint."""
        self.is_modelled &= ~np.isin(self.joints, coupled)
        self.rating[~self.is_modelled] = self.rating.max()
        self.rotors = np.array(
            [
                model.dof_frictionloss[self.qvel],
                in_file.damping[self.joints],
                joint_armature(model)[self.joints],
            ]
        )
        """The file's dry friction, damping and rotor inertia, `[3, joints]`."""
        ratings = np.unique(self.rating[self.is_modelled])
        self.motor_types = (self.rating == ratings[:, None]) & self.is_modelled
        """Joints of one rating are taken to have the same motor, `[types, joints]`."""

    def _read_imu(self, imu: Mapping[str, Any]) -> None:
        root = self.body.robot.root_body
        links = {label(self.model, "body", link): int(link) for link in self.body.robot.bodies}
        if imu and imu["link"] not in links:
            raise Error(
                f"The recording's IMU is on the link '{imu['link']}', which {self.body.name} has "
                "not. Name the robot that the policy was exported for."
            )
        self.imu_link = links[imu["link"]] if imu else root
        self.imu_mount = Rotation.from_quat(imu.get("quat", [1, 0, 0, 0]), scalar_first=True)
        """The IMU's axes in its link's frame."""

    def _outline_links(self) -> None:
        """Keep, of each link that can touch the floor, its outermost ball in each direction."""
        model = self.model
        data = self.body.home.data
        geoms = solid_geoms(model, self.body.robot)
        self.links = np.unique(model.geom_bodyid[geoms])
        self.balls = np.zeros((len(self.links), len(_DIRECTIONS), 3))
        """Their centres in each link's frame, `[links, balls, 3]`."""
        self.radii = np.zeros(self.balls.shape[:2])
        self.moved_by = np.zeros((len(self.links), len(self.dofs)), bool)
        """Which of `dofs` move each link."""
        for row, link in enumerate(self.links):
            hull = hull_of(model, geoms[model.geom_bodyid[geoms] == link])
            centres = (hull.centres(data) - data.xpos[link]) @ data.xmat[link].reshape(3, 3)
            outermost = (_DIRECTIONS @ centres.T + hull.radii).argmax(axis=1)
            self.balls[row] = centres[outermost]
            self.radii[row] = hull.radii[outermost]
            while link:
                self.moved_by[row] |= model.dof_bodyid[self.dofs] == link
                link = model.body_parentid[link]

    def root_motion(
        self, quat: np.ndarray, gyro: np.ndarray, position: np.ndarray, speed: np.ndarray
    ) -> tuple[Rotation, np.ndarray]:
        """Return the root's attitude and its spin in its own frame, from `[samples, ...]`."""
        model = self.model
        root = self.body.robot.root_body
        is_rigid = model.body_weldid[self.imu_link] == model.body_weldid[root]
        data = mujoco.MjData(model)
        data.qpos[self.root_qpos + 3 : self.root_qpos + 7] = [1, 0, 0, 0]
        # With the root at rest and unturned, these are the link's motion relative to it.
        link_quats = np.zeros((1 if is_rigid else len(quat), 4))
        link_spins = np.zeros((len(link_quats), 3))
        for sample in range(len(link_quats)):
            data.qpos[self.qpos] = position[sample]
            data.qvel[self.qvel] = speed[sample]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            link_quats[sample] = data.xquat[self.imu_link]
            link_spins[sample] = data.cvel[self.imu_link, :3]
        in_root = Rotation.from_quat(link_quats, scalar_first=True) * self.imu_mount
        attitude = Rotation.from_quat(quat, scalar_first=True) * in_root.inv()
        return attitude, in_root.apply(gyro) - link_spins


def _find_joints(body: Body, names: Sequence[str]) -> np.ndarray:
    """Return the ids of a recording's joints. Refuse a body whose motion those do not fix."""
    model = body.model
    ids = {label(model, "joint", joint): joint for joint in body.robot.joints}
    if unknown := [name for name in names if name not in ids]:
        raise Error(
            f"The recording has the joints {listed(unknown)}, which {body.name} has not. "
            "Name the robot that the policy was exported for."
        )
    has_loops = np.isin(model.eq_type, (mjtEq.mjEQ_CONNECT.value, mjtEq.mjEQ_WELD.value)).any()
    is_scalar = np.isin(model.jnt_type[list(ids.values())], _SCALAR_JOINTS).all()
    if has_loops or not is_scalar or body.robot.root == "planar":
        raise Error(
            f"{body.name} has a closed linkage, a ball joint or a planar root, and the replay "
            "takes only trees of hinges and slides. Check its wiring by hand, joint by joint."
        )
    if unrecorded := [name for name in ids if name not in names]:
        raise Error(
            f"{body.name} has the joints {listed(unrecorded)}, which the recording has not. "
            "Name the robot that the policy was exported for."
        )
    return np.array([ids[name] for name in names])
