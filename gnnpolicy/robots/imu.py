"""Find the frame in which a robot's IMU measures."""

import re
from dataclasses import dataclass

import mujoco
import numpy as np

from gnnpolicy.errors import Error, listed, suggest
from gnnpolicy.robots.robot import Robot, label

ROOT = "root"
"""The `body.imu` of a robot whose readings are in the frame of its root link."""
_IMU_WORD = re.compile(r"(?<![A-Za-z])(imu|Imu)(?![a-z])|(?<![A-Z])IMU|(?<=[a-z])Imu(?![a-z])")
_OTHER_DEVICE = re.compile("camera|optical|lidar", re.IGNORECASE)  # these have IMUs of their own
_SAME_QUATERNION = 1e-6  # 1 less the size of the product: about 0.16 degrees


@dataclass(frozen=True, eq=False)
class Imu:
    name: str
    link: int
    """The id of the MuJoCo body that carries it."""
    quat: np.ndarray
    """Its axes in that body's frame."""
    joints: tuple[int, ...]
    """Those between the root and it, beginning at the root."""
    mount: np.ndarray
    """The quaternion of its axes in the root link's frame, with those joints at `qpos0`."""

    def reads_as(self, other: "Imu") -> bool:
        is_aligned = 1 - abs(self.mount @ other.mount) < _SAME_QUATERNION
        return self.joints == other.joints and bool(is_aligned)


def find_imu(model: mujoco.MjModel, robot: Robot, wanted: str) -> Imu:
    """Return the IMU that `body.imu` names. `auto` is the file's only one, or else the root."""
    if wanted == "auto":
        found = stated_imus(model, robot)
        return found[0] if len(found) == 1 else root_imu(model, robot)
    if wanted == ROOT:
        return root_imu(model, robot)
    frames = _frames(model, robot)
    if wanted not in frames:
        advice = suggest(wanted, [*frames, ROOT])
        raise Error(f"body.imu is '{wanted}', and the robot has no such site or link. {advice}")
    return _imu_at(model, robot, wanted, *frames[wanted])


def root_imu(model: mujoco.MjModel, robot: Robot) -> Imu:
    unturned = np.array([1.0, 0, 0, 0])
    return _imu_at(model, robot, label(model, "body", robot.root_body), robot.root_body, unturned)


def stated_imus(model: mujoco.MjModel, robot: Robot) -> list[Imu]:
    """Return the sites that have a gyro, or else the sites and links that are named as IMUs.

    Of several that give the same readings, only the first counts.
    """
    frames = _frames(model, robot)
    gyro_sites = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_GYRO.value]
    with_gyros = [label(model, "site", site) for site in gyro_sites]
    named = [name for name in frames if _IMU_WORD.search(name) and not _OTHER_DEVICE.search(name)]
    distinct: list[Imu] = []
    for name in [name for name in with_gyros if name in frames] or named:
        imu = _imu_at(model, robot, name, *frames[name])
        if not any(map(imu.reads_as, distinct)):
            distinct.append(imu)
    return distinct


def imu_notes(model: mujoco.MjModel, robot: Robot, wanted: str) -> list[str]:
    """Return a note unless an export plainly takes the root link's readings."""
    if not robot.mobile:
        return []
    try:
        imu = find_imu(model, robot, wanted)
    except Error as error:  # only an export needs the IMU, and a run may be tried on other robots
        return [f"It cannot be exported as it is: {error}"]
    if not imu.reads_as(root_imu(model, robot)):
        return [
            f"An export takes the readings of the IMU '{imu.name}', whose axes are not the root "
            f"link's. If yours are in the root's frame already, add --body.imu {ROOT}."
        ]
    if wanted == "auto" and len(found := stated_imus(model, robot)) > 1:
        names = listed([candidate.name for candidate in found])
        return [
            f"It has the IMUs {names}, so an export takes readings in the root link's frame. To "
            "use one of them as it is, name it with --body.imu."
        ]
    return []


def _frames(model: mujoco.MjModel, robot: Robot) -> dict[str, tuple[int, np.ndarray]]:
    """Return a body and a quaternion for each link and site below the root. Sites win a name."""
    is_below = np.arange(model.nbody) == robot.root_body
    for link in range(robot.root_body + 1, model.nbody):
        is_below[link] = is_below[model.body_parentid[link]]
    links = np.flatnonzero(is_below).tolist()
    frames = {label(model, "body", link): (link, np.array([1.0, 0, 0, 0])) for link in links}
    for site in np.flatnonzero(is_below[model.site_bodyid]).tolist():
        frames[label(model, "site", site)] = (int(model.site_bodyid[site]), model.site_quat[site])
    return frames


def _imu_at(model: mujoco.MjModel, robot: Robot, name: str, link: int, quat: np.ndarray) -> Imu:
    mount = quat.copy()
    joints: list[int] = []
    carrier = link
    while carrier != robot.root_body:
        mujoco.mju_mulQuat(mount, model.body_quat[carrier], mount.copy())
        first = model.body_jntadr[carrier]
        joints = [*range(first, first + model.body_jntnum[carrier]), *joints]
        carrier = model.body_parentid[carrier]
    turning = [joint for joint in joints if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_SLIDE]
    return Imu(name, link, quat.copy(), tuple(turning), mount)
