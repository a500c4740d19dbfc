"""What keeps a finalist from doing better, and each of its joints' loads beside its motor."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import Any, Literal

from gnnpolicy.evolution.codesign.results import Episodes, copper_losses, motor_loads, rms_torques
from gnnpolicy.evolution.evaluation.episodes import Condition, EpisodeResult
from gnnpolicy.robots.design.bill import Bill

_HOT = 0.9  # of the rated torque
_SATURATED = 0.04  # of the time. A landing alone takes a motor to its limit for less.
_MOSTLY_HEAT = 0.5  # of the electrical power
_SLIPPING = 0.3  # the speed of the feet on the ground, over the robot's
_ALIKE = 0.7  # a joint with this share of the worst one's figure is named with it


def limit_of(episodes: Episodes, main: Condition, bill: Bill) -> dict[str, Any]:
    """Return the `cause`, the `joints` that it is in, and the `share` that shows it.

    The cause is the first of these that holds. `main` is the episode of the first objective.

    - `rating`: a motor's RMS torque, as a share of its rated torque.
    - `torque` or `speed`: the share of the time in which a motor gives all that it has.
    - `heat`, for energy: the share of the electrical power that some joints turn into heat.
    - `friction`: the speed at which the feet slide, as a share of the robot's.
    - `controller`: none of those.
    """
    played = episodes[main]
    loads = motor_loads(episodes, bill)
    if max(loads.values(), default=0.0) > _HOT:
        return _worst("rating", loads)
    saturations = [
        _worst("torque", _time_shares(played, "out_of_torque")),
        _worst("speed", _time_shares(played, "out_of_speed")),
    ]
    saturation = max(saturations, key=lambda limit: limit["share"])
    if saturation["share"] > _SATURATED:
        return saturation
    losses = copper_losses(played, bill)
    power = sum(losses.values()) + fmean(episode.driving_power for episode in played)
    if main.kind == "cruise" and sum(losses.values()) > _MOSTLY_HEAT * power:
        limit = _worst("heat", losses)
        return limit | {"share": sum(losses[joint] for joint in limit["joints"]) / power}
    distance = sum(episode.mean_speed for episode in played)
    slip = sum(episode.slip for episode in played) / distance if distance > 0 else 0.0
    if slip > _SLIPPING:
        return {"cause": "friction", "joints": [], "share": slip}
    return {"cause": "controller", "joints": [], "share": None}


def _time_shares(
    episodes: Sequence[EpisodeResult], key: Literal["out_of_torque", "out_of_speed"]
) -> dict[str, float]:
    time_up = sum(episode.share_up for episode in episodes) or 1.0
    return {
        joint: sum(episode.joints[joint][key] for episode in episodes) / time_up
        for joint in episodes[0].joints
    }


def _worst(cause: str, shares: Mapping[str, float]) -> dict[str, Any]:
    highest = max(shares.values(), default=0.0)
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    joints = [joint for joint in ranked if shares[joint] >= _ALIKE * highest]
    return {"cause": cause, "joints": joints, "share": highest}


def joint_rows(episodes: Episodes, bill: Bill) -> list[dict[str, Any]]:
    """Return each joint's motor as the joint feels it, its `rms_torque`, and its `envelope`."""
    all_episodes = [episode for group in episodes.values() for episode in group]
    torques = rms_torques(episodes)
    rows = []
    for joint in filter(bill.__contains__, all_episodes[0].joints):
        motor = bill[joint].at_joint
        envelopes = (episode.joints[joint]["envelope"] for episode in all_episodes)
        rows.append(
            {
                "name": joint,
                "peak_torque": motor.peak_torque,
                "rated_torque": motor.rated_torque,
                "top_speed": motor.top_speed,
                "rms_torque": torques.get(joint),
                "envelope": [round(max(bin), 3) for bin in zip_longest(*envelopes, fillvalue=0.0)],
            }
        )
    return rows
