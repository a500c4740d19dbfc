"""The limb policy's observation, and the open-loop plan that its actions are added to.

Nothing here reacts to the robot's motion: all feedback is the network's. `terms.py` has the units.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.config.schema import Config
from gnnpolicy.envs.interface import Observation, Observed, torch_generator
from gnnpolicy.envs.joint_graph.user_features import user_columns
from gnnpolicy.policies.legs import SLOTS, bounded, foot_links, sensed_imu
from gnnpolicy.policies.limbs.legs import LimbLegs, times
from gnnpolicy.policies.limbs.slots import LIMB_SLOTS, SLOT_WIDTHS
from gnnpolicy.policies.limbs.terms import ACTOR_TERMS, CRITIC_TERMS
from gnnpolicy.robots.legs.leg_model import SOLE
from gnnpolicy.tasks.state import RobotState, rotate
from gnnpolicy.tasks.walking import gait
from gnnpolicy.tasks.walking.leg_units import base_height_error, command_unit
from gnnpolicy.tasks.walking.legged import TOUCHING, foot_heights, motion_error
from gnnpolicy.tasks.walking.scan import height_scan
from gnnpolicy.tasks.walking.style import (
    USUAL_LIFT,
    USUAL_PERIOD,
    USUAL_SWING,
    GaitStyle,
    gait_style,
    leg_offsets,
)

PLAN_WIDTHS = (SLOTS, 3, 1, 1)
"""The reference has the planned foot, its velocity, its share of the weight, and its rolling speed.

The rest of it is the start of the next `_History`, which `remember` completes with the action.
"""
_HISTORY_WIDTHS = (gait.STATE_SIZE, 1, 1, *SLOT_WIDTHS, SLOTS)
_GAIT_CHANGE_TIME = 2.0
_LEAST_SUPPORT = 0.7  # in planted feet, so that a foot about to lift is not given all the weight
_NOISE_SIZES = {"positions": 0.3, "speeds": 5.0, "up": 0.9, "gyro": 1.0, "scan": 0.75}
"""By which `task.random.noise` is scaled."""


class _History(NamedTuple):
    gait_state: Tensor
    offset: Tensor
    """When in a stride this leg lifts. After a change of gait, it moves there gradually."""
    has_begun: Tensor
    last_action: Tensor
    last_wheel_action: Tensor
    last_steering: Tensor
    last_target: Tensor


class _Sensors(NamedTuple):
    """In each leg's own mirror and units."""

    positions: Tensor
    speeds: Tensor
    up: Tensor
    gyro: Tensor
    scan: Tensor
    wheel_speed: Tensor | None


class LimbObservation(Observation):
    """A node for each leg, with `ACTOR_TERMS`. The critic also gets `CRITIC_TERMS`."""

    history_size = sum(_HISTORY_WIDTHS)

    def __init__(self, state: RobotState, legs: LimbLegs, config: Config) -> None:
        self._state = state
        self._legs = legs
        self._noise = config.task.random.noise
        self._user_columns = config.network.own_features
        self.graph = legs.graph
        self._no_wheels = {
            name: legs.side.new_zeros(len(legs.side), state.sims, ACTOR_TERMS[name].width)
            for name in ("wheel_speed", "wheel_error", "rolling_change", "wheel_descriptors")
        }

    def __call__(self, history: Tensor) -> Observed:
        terms, reference = self.terms(history)
        return Observed(torch.cat(self._actor_columns(terms), dim=-1), reference)

    def terms(self, history: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return `ACTOR_TERMS` by name, and the reference."""
        return self._actor_terms(self._read(self._state.up_in_root, self._state.gyro), history)

    def for_training(self, history: Tensor, rng: np.random.Generator) -> Observed:
        sensors = self._read(*sensed_imu(self._state))
        if self._noise:
            sensors = self._with_noise(sensors, rng)
        terms, reference = self._actor_terms(sensors, history)
        # The task runs its own copy of the gait, which must be steered alike.
        steering = self._legs.by_env(terms["last_steering"])[:, : gait.STEERING_SIZE]
        self._state.episodes.steering.copy_(bounded(steering))
        terms |= self._critic_terms()
        columns = self._actor_columns(terms) + [terms[name] for name in CRITIC_TERMS]
        return Observed(bounded(torch.cat(columns, dim=-1)), reference)

    def _actor_columns(self, terms: dict[str, Tensor]) -> list[Tensor]:
        columns = [terms[name] for name in ACTOR_TERMS]
        if self._user_columns:
            columns.append(user_columns(self._state, self._user_columns, foot_links))
        return columns

    def unsteered(self, action: Tensor) -> Tensor:
        is_vote = self.graph.action_slot >= LIMB_SLOTS - gait.STEERING_SIZE
        return action.masked_fill(is_vote[:, None], 0.0)

    def remember(self, history: Tensor, observed: Observed, action: Tensor) -> Tensor:
        assert observed.reference is not None
        target, by_slot = self._legs.foot_target(observed.reference, action)
        return torch.cat([observed.reference[..., sum(PLAN_WIDTHS) :], by_slot, target], dim=-1)

    def _read(self, up: Tensor, gyro: Tensor) -> _Sensors:
        state = self._state
        legs = self._legs
        positions, speeds = legs.joint_state()
        return _Sensors(
            positions=positions,
            speeds=speeds * legs.time,
            up=(legs.spread(up) * legs.mirror)[..., :2],
            gyro=legs.spread(gyro) * legs.axial * legs.time,
            scan=legs.by_leg(height_scan(state)),
            wheel_speed=legs.wheels.speed() if legs.wheels else None,
        )

    def _with_noise(self, sensors: _Sensors, rng: np.random.Generator) -> _Sensors:
        """Each encoder has noise of its own. A robot's legs all hear the same IMU."""
        legs = self._legs
        generator = torch_generator(rng)

        def noise(name: str, *shape: int) -> Tensor:
            return torch.normal(0.0, self._noise * _NOISE_SIZES[name], shape, generator=generator)

        num_envs = self._state.num_envs
        wheel_speed = sensors.wheel_speed
        if legs.wheels and wheel_speed is not None:
            wheel_speed = wheel_speed + legs.wheels.radius * noise("speeds", *wheel_speed.shape)
        return _Sensors(
            positions=sensors.positions + noise("positions", *sensors.positions.shape),
            speeds=sensors.speeds + noise("speeds", *sensors.speeds.shape),
            up=sensors.up + legs.spread(noise("up", num_envs, 2)) * legs.mirror[..., :2],
            gyro=sensors.gyro + legs.spread(noise("gyro", num_envs, 3)) * legs.axial,
            scan=sensors.scan + noise("scan", *sensors.scan.shape),
            wheel_speed=wheel_speed,
        )

    def _actor_terms(self, sensors: _Sensors, history: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the terms by name, and the reference: the plan, and the gait's next history."""
        state = self._state
        legs = self._legs
        robot = legs.gait_constants
        before = _History(*history.split(_HISTORY_WIDTHS, dim=-1))
        command = legs.spread(state.episodes.command / state.stacked(command_unit)) * legs.planar
        style = GaitStyle(*legs.spread(torch.cat(gait_style(state), dim=1)).split(1, dim=-1))
        sighted = legs.spread(state.episodes.sighted[:, None])
        scan = sensors.scan * sighted
        steering = self._steering(before, scan)
        now = gait.advance_gait(before.gait_state, command, style, robot, steering)
        offset = self._offset(before)
        phase = now.clock + offset

        x, y, _ = legs.place.split(1, dim=-1)
        hip_velocity = now.command[..., :2] + now.command[..., 2:] * torch.cat([-y, x], dim=-1)
        rolling, wheel_terms = self._rolling(sensors, command, now, hip_velocity)
        hip_velocity = gait.less_rolling(hip_velocity, robot)
        # The plan now, and one control step later.
        phases = torch.stack([phase, phase + now.strides])
        sweeps = gait.foot_sweep(phases, now.style.swing) * now.gate
        raises = gait.foot_raise(phases, now.style.swing) * now.gate
        planned, next_planned = self._planned_feet(now, hip_velocity, sweeps, raises)
        planned_velocity = (next_planned - planned)[..., :3] / robot.dt
        planted = (1 - (3 * raises[0]).clamp(max=1)) * legs.alive
        load_share = planted / legs.total(planted).clamp(min=_LEAST_SUPPORT)

        dq = sensors.positions - legs.home
        jacobian_change = legs.jacobian_change(dq)
        curve = times(jacobian_change, dq) / 2
        curve_rate = times(jacobian_change, sensors.speeds)
        foot = times(legs.jacobian, dq) + pad(curve, (0, 3)) - legs.stance_shift
        angle = 2 * torch.pi * phase
        terms = {
            "foot": foot,
            "foot_velocity": times(legs.jacobian, sensors.speeds) + pad(curve_rate, (0, 3)),
            "foot_error": before.last_target - foot,
            "last_action": before.last_action,
            "planned_foot": planned[..., :3],
            "planned_velocity": planned_velocity,
            "phase": torch.cat([angle.sin(), angle.cos()], dim=-1),
            "sweep": sweeps[0],
            "raised": raises[0],
            "load_share": load_share,
            "gate": now.gate,
            "up": sensors.up,
            "gyro": sensors.gyro,
            "command": gait.less_rolling(command, robot),
            "limited_command": gait.less_rolling(now.command, robot),
            "hip_velocity": hip_velocity,
            "period": now.style.period - USUAL_PERIOD,
            "swing": now.style.swing - USUAL_SWING,
            "lift": now.style.lift - USUAL_LIFT,
            "height": now.style.height,
            "descriptors": legs.descriptors.expand(-1, history.shape[1], -1),
            "scan": scan,
            "sighted": sighted,
            "last_steering": steering,
            "last_wheel_action": before.last_wheel_action,
            **wheel_terms,
        }
        plan = [planned, planned_velocity, load_share, rolling]
        has_begun = torch.ones_like(offset)
        return terms, torch.cat([*plan, now.next_state, offset, has_begun], dim=-1)

    def _steering(self, before: _History, scan: Tensor) -> Tensor:
        """Return the mean of the legs' votes. An edge near a wheel adds to the urge to step."""
        legs = self._legs
        steering = legs.mean(before.last_steering)
        if not legs.wheels:
            return steering
        edges = legs.total(legs.wheels.edge_in_sight(scan)).clamp(max=1)
        return steering + pad(edges, (gait.STEERING_SIZE - 1, 0))

    def _rolling(
        self, sensors: _Sensors, command: Tensor, now: gait.Gait, hip_velocity: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the speed at which the command has each wheel roll, and the wheels' terms."""
        wheels = self._legs.wheels
        rolls = self._legs.gait_constants.rolls
        if not wheels or rolls is None or sensors.wheel_speed is None:
            return self._no_wheels["wheel_speed"], self._no_wheels
        rolling = rolls * hip_velocity[..., :1]
        return rolling, {
            "wheel_speed": sensors.wheel_speed,
            "wheel_error": rolling - sensors.wheel_speed,
            "rolling_change": rolls * (command - now.command)[..., :1],
            "wheel_descriptors": wheels.descriptors.expand(-1, rolling.shape[1], -1),
        }

    def _offset(self, before: _History) -> Tensor:
        """Return each leg's offset, which takes the shorter way round to its gait's."""
        wanted = self._legs.by_leg(leg_offsets(self._state))
        lag = before.offset - wanted
        lag = (lag - lag.round()) * before.has_begun
        return wanted + lag * (1 - self._legs.gait_constants.dt / _GAIT_CHANGE_TIME)

    def _planned_feet(
        self, now: gait.Gait, hip_velocity: Tensor, sweep: Tensor, raised: Tensor
    ) -> Tensor:
        """Return each foot's displacement from home and its sole's turn, `[..., SLOTS]`."""
        is_biped = self._legs.gait_constants.is_biped
        half_stance = now.style.period * (1 - now.style.swing) / 2
        half_stride = hip_velocity * half_stance
        ahead, outward = (half_stride * sweep).split(1, dim=-1)
        outward = outward + is_biped * half_stride[..., 1:].abs()  # room for a side step
        up = now.style.lift * raised - now.style.height
        twist = SOLE * is_biped * now.command[..., 2:] * half_stance * sweep
        level_sole = torch.zeros_like(ahead)
        return torch.cat([ahead, outward, up, level_sole, level_sole, twist], dim=-1)

    def _critic_terms(self) -> dict[str, Tensor]:
        state = self._state
        legs = self._legs
        episodes = state.episodes
        unit = state.stacked(command_unit)
        velocity = rotate(state.frame.mT, state.root_cvel[:, 3:]) / unit[:, :1]
        foot_height = legs.by_leg(foot_heights(state)[..., None])
        return {
            "true_velocity": legs.spread(velocity) * legs.mirror,
            "motion_error": legs.spread(motion_error(state)) * legs.planar,
            "true_up": (legs.spread(state.up_in_root) * legs.mirror)[..., :2],
            "true_turning_rate": legs.spread(state.ang_vel[:, 2:] / unit[:, 2:]) * legs.side,
            "height_error": legs.spread(base_height_error(state)[:, None]),
            "foot_height": foot_height,
            "is_touching": (foot_height < TOUCHING).float(),
            "true_scan": legs.by_leg(height_scan(state)),
            "level": legs.spread(episodes.push_level[:, None]),
            "on_stairs": legs.spread(episodes.on_stairs[:, None]),
            "gait": legs.spread(episodes.style[:, :1]),
            "stagger": legs.spread(episodes.stagger[:, None].clamp(max=1)),
        }
