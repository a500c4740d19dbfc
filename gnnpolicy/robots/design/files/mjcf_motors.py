"""Write the torques, speeds and rotors of a design's motors into an MJCF."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.speed_limit import TOP_SPEED
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.files.markup import Revision, floats, spelt, tag
from gnnpolicy.robots.design.files.mjcf_elements import MjcfElements
from gnnpolicy.robots.design.motors import Motor, actuators_on
from gnnpolicy.robots.generators.reshape import editable
from gnnpolicy.robots.pose import statics
from gnnpolicy.robots.robot import label


class MotorWriter:
    """Writes what changes in each joint and its actuators."""

    def __init__(self, elements: MjcfElements, body: Body, file_body: Body) -> None:
        """Take the robot as it is loaded, and as it would be without the settings for servos."""
        self._elements = elements
        self._body = body
        self._file_body = file_body
        self._file_torques = joint_servos(file_body).torque

    @cached_property
    def _derived_springs(self) -> set[int]:
        """The joints that still have a `springdamper` once the robot is loaded."""
        joints = editable(self._body).joints
        return {joint_id for joint_id, joint in enumerate(joints) if joint.springdamper.all()}

    def write(self, revision: Revision, motors: Mapping[int, Motor]) -> None:
        """Add the changes of `motors`, by the ids of their joints, to a revision."""
        for joint_id, motor in motors.items():
            self._write_motor(revision, joint_id, motor)
        self._write_top_speeds(revision, motors)

    def _write_motor(self, revision: Revision, joint_id: int, motor: Motor) -> None:
        """Give a joint and its actuators a motor's torque, damping and rotor."""
        element, joint = self._elements.joint(self._body.model, joint_id)
        damping = np.array(joint.damping)
        if (joint.springdamper > 0).all():
            damping[0] = self._fix_spring(revision, joint_id)
        revision.scale(element, "damping", damping, motor.damping)
        rotor_inertia = motor.bought and motor.bought.geared(motor.gear).rotor_inertia
        if rotor_inertia:
            revision.numbers(element, "armature", rotor_inertia, joint.armature, noise=0)
        else:
            revision.scale(element, "armature", joint.armature, motor.rotor)
        revision.scale(element, "frictionloss", joint.frictionloss, motor.strength)
        gear_factors = self._limit_torque(revision, joint_id, motor.torque)
        for actuator_id in actuators_on(self._file_body.model, joint_id):
            element, actuator = self._elements.actuator(actuator_id)
            # MuJoCo multiplies these two by the square of the gear, which may have changed too.
            gear_squared = gear_factors.get(actuator_id, 1.0) ** 2
            revision.scale(element, "damping", actuator.damping, motor.damping / gear_squared)
            rotor_factor = 0.0 if rotor_inertia else motor.rotor / gear_squared
            revision.scale(element, "armature", actuator.armature, rotor_factor)

    def _fix_spring(self, revision: Revision, joint_id: int) -> float:
        """Replace `springdamper` by the stiffness and damping that it gave. Return that damping.

        MuJoCo derives both from the joint's inertia, so they would change with every link's length.
        """
        element, joint = self._elements.joint(self._body.model, joint_id)
        # Where loading has replaced it to fit a servo, the body's damping holds more than it gave.
        model = self._body.model if joint_id in self._derived_springs else self._file_body.model
        damping = float(model.dof_damping[model.jnt_dofadr[joint_id]])
        stiffness = model.jnt_stiffness[joint_id]
        revision.set(element, "springdamper", "0 0")
        revision.set(element, "stiffness", _with_linear_term(joint.stiffness, stiffness))
        revision.set(element, "damping", _with_linear_term(joint.damping, damping))
        return damping

    def _limit_torque(self, revision: Revision, joint_id: int, torque: float) -> dict[int, float]:
        """Give a joint a highest torque in N m. Return the factors on its actuators' gears."""
        element, joint = self._elements.joint(self._body.model, joint_id)
        if not np.isfinite(self._file_torques[joint_id]):
            revision.set(element, "actuatorfrcrange", spelt([-torque, torque]))
            revision.set(element, "actuatorfrclimited", "true")
            return {}
        factor = torque / self._file_torques[joint_id]
        model = self._file_body.model
        to_scale = [(element, "actuatorfrcrange", joint.actfrcrange)]
        gear_factors = {}
        for actuator_id, driven in statics.joint_actuators(model, self._file_body.robot).items():
            if driven != joint_id:
                continue
            element, actuator = self._elements.actuator(actuator_id)
            is_motor = statics.is_motor(model, actuator_id)
            gear_sets_torque = actuator.gear[0] != 1 or actuator.ctrlrange[1] == 1
            if is_motor and gear_sets_torque:
                written_count = max(len(element["gear"].split()), 1)
                to_scale.append((element, "gear", actuator.gear[:written_count]))
                gear_factors[actuator_id] = factor
                continue
            to_scale.append((element, "forcerange", actuator.forcerange))
            if is_motor:  # whose control is its torque
                to_scale.append((element, "ctrlrange", actuator.ctrlrange))
        for element, attribute, old in to_scale:
            revision.numbers(element, attribute, old * factor, old)
        return gear_factors

    def _write_top_speeds(self, revision: Revision, motors: Mapping[int, Motor]) -> None:
        """Write, as `<numeric>`s, the top speeds that do not follow from the joints' damping."""
        model = self._body.model
        source = self._elements.source
        numerics = {element["name"]: element for element in source.section("custom")}
        new_numerics = []
        for joint_id, motor in motors.items():
            if not motor.speed or motor.speed_is_damping:
                continue
            name = TOP_SPEED.format(label(model, "joint", joint_id))
            if name in numerics:
                old_speed = floats(numerics[name], "data", [0])[0]
                revision.numbers(numerics[name], "data", motor.speed, old_speed)
            else:
                new_numerics.append(tag("numeric", {"name": name, "data": spelt(motor.speed)}))
        if new_numerics:
            revision.add_group(source.main.root, "custom", new_numerics)


def _with_linear_term(coefficients: np.ndarray, linear: float) -> str:
    """Return a polynomial stiffness or damping as it is written, with another first term."""
    higher_terms = np.trim_zeros(coefficients[1:], "b")
    return spelt([linear, *higher_terms])
