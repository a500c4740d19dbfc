"""`Wiring`: a guess at how a recording's columns belong to the robot's true joints and axes."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.identification.trace import Trace

Side = Literal["both", "encoder", "command"]


class Channel(NamedTuple):
    """A joint's true angle is `sign * (recorded[column] - zero)`."""

    column: int
    sign: int = 1
    zero: float = 0.0


class Fault(NamedTuple):
    """One way in which a wiring differs from the sound one."""

    kind: Literal["swap", "sign", "zero", "imu"]
    joints: tuple[int, ...] = ()
    """For a swap, each of these is recorded as the next, and the last as the first."""
    side: Side = "both"


@dataclass(frozen=True)
class Wiring:
    """A driver with a wrong address, sign or zero has the same fault on both sides.

    A fault on one side alone is in the program that reads the encoders or sends the commands.
    """

    encoders: tuple[Channel, ...]
    """For each true joint."""
    commands: tuple[Channel, ...]
    imu: tuple[float, ...] = (0.0, 0.0, 0.0)
    """How the IMU is turned from its stated axes, as a rotation vector in rad."""

    @classmethod
    def sound(cls, joints: int) -> Self:
        """Return the wiring without a fault."""
        channels = tuple(map(Channel, range(joints)))
        return cls(channels, channels)

    def faults(self) -> list[Fault]:
        """Return all that is wrong."""
        encoder_faults = _faults_of(self.encoders)
        command_faults = _faults_of(self.commands)
        faults = [Fault("imu")] if any(self.imu) else []
        for fault in encoder_faults:
            faults.append(fault if fault in command_faults else fault._replace(side="encoder"))
        only_commands = [fault for fault in command_faults if fault not in encoder_faults]
        return faults + [fault._replace(side="command") for fault in only_commands]

    def without(self, fault: Fault) -> Self:
        """Return a wiring in which one fault is not."""
        if fault.kind == "imu":
            return replace(self, imu=(0.0, 0.0, 0.0))
        channels = self.of(fault.side)
        if fault.kind == "swap":
            sources = {channels[joint].column: joint for joint in fault.joints}
            return self.reordered(sources, fault.side)
        [joint] = fault.joints
        if fault.kind == "sign":
            return self.reversed({joint: 0.0}, fault.side)
        return self.shifted({joint: -channels[joint].zero}, fault.side)

    def of(self, side: Side) -> tuple[Channel, ...]:
        """Return one side's channels. The encoders' stand for both."""
        return self.commands if side == "command" else self.encoders

    def swapped(self, pairs: Sequence[tuple[int, int]], side: Side = "both") -> Self:
        """Return a wiring in which the joints of each pair have each other's channels."""
        return self.reordered(dict(pairs) | {second: first for first, second in pairs}, side)

    def reordered(self, sources: Mapping[int, int], side: Side = "both") -> Self:
        """Return a wiring in which some joints have the channels of their `sources`."""
        return self._changed(side, sources, lambda channels, joint: channels[sources[joint]])

    def reversed(self, pivots: Mapping[int, float], side: Side = "both") -> Self:
        """Return a wiring in which some joints' true angles are mirrored about pivots, in rad."""

        def mirrored(channels: Sequence[Channel], joint: int) -> Channel:
            column, sign, zero = channels[joint]
            return Channel(column, -sign, round(zero + 2 * sign * float(pivots[joint]), 9))

        return self._changed(side, pivots, mirrored)

    def shifted(self, angles: Mapping[int, float], side: Side = "both") -> Self:
        """Return a wiring in which some joints' zeros are higher, by angles in rad."""

        def raised(channels: Sequence[Channel], joint: int) -> Channel:
            channel = channels[joint]
            return channel._replace(zero=round(channel.zero + float(angles[joint]), 9))

        return self._changed(side, angles, raised)

    def _changed(
        self,
        side: Side,
        joints: Container[int],
        change: Callable[[Sequence[Channel], int], Channel],
    ) -> Self:
        def changed(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
            return tuple(
                change(channels, joint) if joint in joints else channel
                for joint, channel in enumerate(channels)
            )

        encoders = self.encoders if side == "command" else changed(self.encoders)
        commands = self.commands if side == "encoder" else changed(self.commands)
        return replace(self, encoders=encoders, commands=commands)

    def turned(self, turn: Rotation) -> Self:
        """Return a wiring whose IMU is turned further, about its stated axes."""
        whole = turn * Rotation.from_rotvec(self.imu)
        return replace(self, imu=tuple(whole.as_rotvec().round(9).tolist()))

    def corrected(self, trace: Trace, steps: np.ndarray | slice = slice(None)) -> Trace:
        """Return what the true joints and the stated IMU did, at some steps or at all."""
        columns, signs, zeros = map(np.array, zip(*self.encoders, strict=True))
        sent_columns, sent_signs, sent_zeros = map(np.array, zip(*self.commands, strict=True))
        quat = trace.quat[steps]
        gyro = trace.gyro[steps]
        if any(self.imu):
            turn = Rotation.from_rotvec(self.imu)
            attitude = Rotation.from_quat(quat, scalar_first=True) * turn.inv()
            quat = attitude.as_quat(scalar_first=True)
            gyro = turn.apply(gyro)
        return Trace(
            time=trace.time[steps],
            position=signs * (trace.position[steps][:, columns] - zeros),
            speed=signs * trace.speed[steps][:, columns],
            quat=quat,
            gyro=gyro,
            target=sent_signs * (trace.target[steps][:, sent_columns] - sent_zeros),
            kp=trace.kp[steps][:, sent_columns],
            kd=trace.kd[steps][:, sent_columns],
            is_sound=trace.is_sound[steps],
        )


def _faults_of(channels: Sequence[Channel]) -> list[Fault]:
    faults = []
    for joint, channel in enumerate(channels):
        cycle = [joint]
        while channels[cycle[-1]].column != joint:
            cycle.append(channels[cycle[-1]].column)
        if len(cycle) > 1 and joint == min(cycle):
            faults.append(Fault("swap", tuple(cycle)))
        if channel.sign < 0:
            faults.append(Fault("sign", (joint,)))
        if channel.zero:
            faults.append(Fault("zero", (joint,)))
    return faults
