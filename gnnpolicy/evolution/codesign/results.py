"""From a body's episodes to its result: speeds, electrical energy and the load on its motors."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from gnnpolicy.evolution.codesign.objectives import Result
from gnnpolicy.evolution.codesign.specimens import Specimen
from gnnpolicy.evolution.evaluation.episodes import STEADY_KINDS, Condition, EpisodeResult
from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.robots.design.bill import Bill

Episodes = Mapping[Condition, Sequence[EpisodeResult]]
WORST_COST = 100.0
"""The cost of transport of a robot that gets nowhere."""
_TRACKING_SHARE = 0.9  # of the command: a slower robot has not kept up


def result_of(episodes: Episodes, specimen: Specimen, reference_mass: float) -> Result:
    """Sum up a body's episodes. A user's fitness gets this.

    An entry whose own kind of episode was not played is taken from the first kind that was.

    Args:
        reference_mass: what the cost of transport is reckoned for, in kg.
    """
    by_kind = {condition.kind: condition for condition in episodes}
    task_condition = by_kind.get("task", next(iter(episodes)))
    cruise_condition = by_kind.get("cruise", task_condition)
    task_episodes = episodes[task_condition]
    cruise_episodes = episodes[cruise_condition]
    fast_episodes = _best_speed_level(episodes)
    all_episodes = [episode for group in episodes.values() for episode in group]
    # The other kinds go on until the robot fails, so their falls say nothing.
    ordinary_episodes = [
        episode
        for condition, group in episodes.items()
        if condition.kind in ("cruise", "task")
        for episode in group
    ]

    steps = fmean(episode.steps for episode in task_episodes)
    seconds = steps * specimen.task.dt
    heat = sum(copper_losses(cruise_episodes, specimen.bill).values())
    power = fmean(episode.driving_power for episode in cruise_episodes) + heat
    cruise_speed = fmean(episode.mean_speed for episode in cruise_episodes)
    speed = cruise_speed
    if fast_episodes:
        speed = fmean(episode.top_speed for episode in fast_episodes)
    peak_torques = {
        joint: max(episode.joints[joint]["peak_torque"] for episode in all_episodes)
        for joint in all_episodes[0].joints
    }
    result = {
        "return_mean": fmean(episode.reward for episode in task_episodes),
        "length": steps,
        "speed": speed,
        "mean_speed": fmean(episode.mean_speed for episode in task_episodes),
        "distance": speed * seconds,
        "mass": specimen.mass,
        "price": sum(fitted.motor.price for fitted in specimen.bill.values()),
        "cruise_speed": cruise_speed,
        "power": power,
        "mechanical_power": fmean(episode.power for episode in cruise_episodes),
        "heat": heat,
        "energy": power * seconds,
        "cost_of_transport": cost_of_transport(
            power, cruise_speed, reference_mass, cruise_condition.speed
        ),
        "motor_load": max(motor_loads(episodes, specimen.bill).values(), default=0.0),
        "peak_torque": max(peak_torques.values(), default=0.0),
        "peak_torques": peak_torques,
        "episodes": len(ordinary_episodes),
        "falls": sum(episode.fell for episode in ordinary_episodes),
    }
    if fast_episodes:
        result["top_command"] = fmean(episode.top_command for episode in fast_episodes)
    if "loaded" in by_kind:
        result["payload"] = fmean(episode.load for episode in episodes[by_kind["loaded"]])
    if "mission" in by_kind:
        missions = episodes[by_kind["mission"]]
        time_up = sum(episode.share_up for episode in missions) or 1.0
        result["mission_speed"] = sum(episode.mean_speed for episode in missions) / time_up
        result["mission_falls"] = fmean(episode.fell for episode in missions)
        result["mission_share_up"] = fmean(episode.share_up for episode in missions)
    return result


def copper_losses(episodes: Sequence[EpisodeResult], bill: Bill) -> dict[str, float]:
    """Return the mean of (torque / Km)^2 for each joint, in W."""
    return {
        joint: fmean(episode.joints[joint]["square_torque"] for episode in episodes)
        / fitted.at_joint.motor_constant**2
        for joint, fitted in bill.items()
        if joint in episodes[0].joints
    }


def rms_torques(episodes: Episodes) -> dict[str, float]:
    """Return each joint's, in N m, in whichever steady kind of episode it works hardest."""
    torques: dict[str, float] = {}
    for condition, group in episodes.items():
        time_up = sum(episode.share_up for episode in group) or 1.0
        for joint in group[0].joints if condition.kind in STEADY_KINDS else ():
            square = sum(episode.joints[joint]["square_torque"] for episode in group) / time_up
            torques[joint] = max(torques.get(joint, 0.0), float(np.sqrt(square)))
    return torques


def motor_loads(episodes: Episodes, bill: Bill) -> dict[str, float]:
    """Return `rms_torques` as shares of the motors' rated torques."""
    return {
        joint: torque / bill[joint].at_joint.rated_torque
        for joint, torque in rms_torques(episodes).items()
        if joint in bill
    }


def _best_speed_level(episodes: Episodes) -> Sequence[EpisodeResult]:
    """Return the `fast` episodes of the range of commands at which the body was fastest."""
    levels = [group for condition, group in episodes.items() if condition.kind == "fast"]
    return max(levels, key=lambda group: sum(episode.top_speed for episode in group), default=())


def cost_of_transport(power: float, speed: float, mass: float, command: float | None) -> float:
    """Return power / (mass * g * speed), from W, m/s and kg.

    Going slowly must not pay, so below nine tenths of a `command`, the cost is divided by the
    square of the share of that speed which the robot made.
    """
    if speed <= 0 or power <= 0:
        return WORST_COST
    share = min(1.0, speed / (_TRACKING_SHARE * command)) if command else 1.0
    return min(WORST_COST, power / (mass * GRAVITY * speed) / share**2)
