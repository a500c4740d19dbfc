"""`OptionalInputs`: the style, the ground's heights, the held joints and the mode of an export."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.deploy.held import HeldJoints
from gnnpolicy.deploy.kinematics import constant
from gnnpolicy.deploy.status import Mode
from gnnpolicy.errors import Error, suggest
from gnnpolicy.policies.kind import PolicyKind
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.scan import origin_height, scan_points
from gnnpolicy.tasks.walking.style import (
    STYLE_NAMES,
    configured_style,
    gaits_of,
    style_ranges,
    usual_style,
)

NAMES = ("style", "heights", "held", "mode")
log = logging.getLogger("gnnpolicy")


class OptionalInputs:
    """Those that the caller has asked for. Without them, a step is blind and in `task.style`."""

    def __init__(self, kind: PolicyKind, task: TensorTask, asked: str | Iterable[str]) -> None:
        names = _checked_names(asked)
        body = task.body
        self._body = body
        self.home: dict[str, np.ndarray] = {}
        """Each input, with its value when the robot stands on a floor in its home pose."""
        if "style" in names:
            kind.check_style()
            self.home["style"] = configured_style(task)[: len(STYLE_NAMES)]
        if "heights" in names:
            kind.check_style()
            self.home["heights"] = np.full(len(scan_points(body)), -origin_height(task))
        self._held = HeldJoints(body)
        if "held" in names:
            kind.check_held_joints()
            if self._held.names:
                self.home["held"] = self._held.home_targets()
            else:
                log.warning("%s has no joint to hold outside its legs: no input `held`.", body.name)
        if "mode" in names:
            self.home["mode"] = np.array([float(Mode.LIMP)])

    def hold(self, ctrl: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return `ctrl` with the held joints' targets. For a NaN, a joint stays at home."""
        if "held" not in inputs:
            return ctrl
        held = self._held
        targets = inputs["held"].where(inputs["held"].isfinite(), constant(self.home["held"]))
        targets = targets.clamp(constant(held.low), constant(held.high))
        controls = constant(held.offset) + constant(held.slope) * targets
        return ctrl.scatter(0, torch.tensor(held.channels.tolist()), controls)

    def describe(self) -> dict[str, Any]:
        """Return the metadata of the inputs."""
        body = self._body
        metadata: dict[str, Any] = {}
        if "style" in self.home:
            gaits = gaits_of(body)
            numbers = range(max(1, len(gaits)))
            metadata["style"] = {
                "names": STYLE_NAMES,
                "gaits": gaits,
                "ranges": [style_ranges(body, gait) for gait in numbers],
                "auto": [usual_style(body, gait) for gait in numbers],
            }
        if "heights" in self.home:
            metadata["scan_points"] = scan_points(body).tolist()
        if "held" in self.home:
            metadata["held"] = {
                "joint": self._held.names,
                "low": finite_or_none(self._held.low),
                "high": finite_or_none(self._held.high),
            }
        return metadata


def finite_or_none(limits: np.ndarray) -> list[float | None]:
    """Return limits for JSON, which has no infinity."""
    return [limit if np.isfinite(limit) else None for limit in limits.tolist()]


def _checked_names(asked: str | Iterable[str]) -> list[str]:
    names = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    for name in names:
        if not isinstance(name, str) or name not in NAMES:
            raise Error(f"An export has no optional input '{name}'. {suggest(str(name), NAMES)}")
    return names
