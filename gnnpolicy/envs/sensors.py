"""What a real robot can tell of its features, and how wrongly.

When the policy senses less than the baseline knows, an observation holds both views side by side
on its last axis. Otherwise it holds one, which serves as both.
"""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.envs.features import FEATURES, GraphBatch

_VECTORS = slice(FEATURES.index("axis_x"), FEATURES.index("up_z") + 1)
_FORWARD = FEATURES.index("forward_x")
_KNOWN_ONBOARD = torch.tensor([not name.startswith(("height", "motion")) for name in FEATURES])
# Joint speeds, spins and velocities are larger than the rest. Goals and commands are known exactly.
_USUAL = {"velocity": 10, "spin": 5, "ball_spin": 5, "motion": 2, "to_com": 0.2, "height": 0.2}
_USUAL |= dict.fromkeys(("goal", "pull", "drive"), 0)
_USUAL_SIZE = torch.tensor(
    [_USUAL.get(name[:-2] if name[-2:] in ("_x", "_y", "_z") else name, 1.0) for name in FEATURES]
)


def sensed(observation: Tensor) -> Tensor:
    """Return the policy's view."""
    return observation[..., : len(FEATURES)]


def actual(observation: Tensor) -> Tensor:
    """Return the baseline's view."""
    return observation[..., -len(FEATURES) :]


def onboard(features: Tensor, graph: GraphBatch) -> Tensor:
    """Keep what joint encoders and an IMU can tell: no height, linear velocity or heading.

    The vectors are turned from the task frame to the direction that the root faces.
    """
    forward = features[graph.root_node[graph.batch], :, _FORWARD : _FORWARD + 2]
    cos, sin = torch.nn.functional.normalize(forward, dim=-1).split(1, dim=-1)
    x, y, z = features[..., _VECTORS].unflatten(-1, (-1, 3)).unbind(-1)
    turned = torch.stack([cos * x + sin * y, cos * y - sin * x, z], dim=-1).flatten(-2)
    parts = features[..., : _VECTORS.start], turned, features[..., _VECTORS.stop :]
    return torch.cat(parts, dim=-1) * _KNOWN_ONBOARD


def noisy(features: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Add Gaussian noise whose deviation is `share` of each feature's usual size."""
    noise = torch.from_numpy(rng.standard_normal(features.shape, dtype=np.float32))
    return features + noise * (share * _USUAL_SIZE)
