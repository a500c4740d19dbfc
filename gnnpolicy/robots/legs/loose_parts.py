"""Find what is left of a linkage that an export has cut open: cranks, rods and gears on a limb.

A URDF is a tree, so each loop is cut, and its ends dangle from the leg as joints like any other.
They are told from limbs by where they lie: along the limb that carries them, and short of its end.
"""

from dataclasses import dataclass
from itertools import pairwise

import mujoco
import numpy as np

from gnnpolicy.robots.legs.geometry import hull_of, path_length

# As shares of the whole limb's length:
_ALONGSIDE = 0.3  # the distance from its bones within which a loose part lies
_TWINS = 0.05  # by which its mirror image may differ
_MIN_BELOW_FORK = 0.25  # with less beyond it, a fork is in a foot or a hand
# As shares of the branch that goes on to the foot:
_SHORTER = 0.9
_HEAVIEST = 0.75  # of a part that is shorter. The other leg on a pelvis weighs more.
_LIGHT = 0.25  # of a part of any length
# A rod that hangs on a foot:
_JOINTS_ABOVE_FOOT = 4  # at least. With fewer, it may be a shin that is drawn folded.
_ROD_OF_FOOT = 0.6  # its mass, at most
_ROD_RISE = 0.15  # how much nearer to the hip it ends than it begins, in limb lengths


@dataclass(frozen=True, eq=False)
class _Branch:
    """A run of joints without a fork, once its loose parts are left out."""

    joints: list[int]
    points: np.ndarray
    """`[joints + 1, 3]`: their anchors, and then its far end."""
    loose: frozenset[int]
    forks: bool = False
    """Whether it does fork. `points` and `loose` then hold those of all its other prongs too."""

    def reach(self, start: np.ndarray) -> float:
        """Return how far it gets from a point: stretched out, unless it forks."""
        if self.forks:
            return float(np.linalg.norm(self.points - start, axis=1).max())
        return path_length(np.vstack([start, self.points]))

    @property
    def length(self) -> float:
        return path_length(self.points)


def loose_joints(
    model: mujoco.MjModel, data: mujoco.MjData, above: dict[int, int], solid: np.ndarray
) -> set[int]:
    """Return the joints of the loose parts on limbs that come in pairs.

    A spine has no twin, so the short legs that lie along it are never taken for its loose parts.

    Args:
        model: the scene.
        data: any pose.
        above: for each driven joint the next toward the root, or -1. Parents come first.
        solid: the robot's solid geoms.
    """
    limbs = _Pruner(model, data, above, solid).limbs()
    loose: set[int] = set()
    for limb in limbs:
        if limb.loose and any(_are_twins(limb, other) for other in limbs if other is not limb):
            loose |= limb.loose
    return loose


def _are_twins(first: _Branch, second: _Branch) -> bool:
    same_length = abs(first.length - second.length) < _TWINS * first.length
    return same_length and len(first.joints) == len(second.joints)


class _Pruner:
    """Joins branches from the leaves up, for as long as each fork has one that plainly goes on."""

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, above: dict[int, int], solid: np.ndarray
    ) -> None:
        self._model = model
        self._data = data
        self._above = above
        self._solid = solid
        self._children: dict[int, list[int]] = {joint: [] for joint in [-1, *above]}
        for joint, parent in above.items():
            self._children[parent].append(joint)

    def limbs(self) -> list[_Branch]:
        """Return the branches that begin at the root or at a true fork, and do not fork."""
        branches: dict[int, _Branch] = {}
        tops = list(self._children[-1])
        for joint in reversed(self._above):
            children = self._children[joint]
            branches[joint] = self._joined(joint, [branches[child] for child in children])
            if branches[joint].forks:
                tops += children
        return [branches[top] for top in tops if not branches[top].forks]

    def _joined(self, joint: int, children: list[_Branch]) -> _Branch:
        """Return the branch that begins at a joint."""
        anchor = self._data.xanchor[joint]
        onward = [child for child in children if not self._is_rod_on_foot(joint, child)]
        main = max(onward, key=lambda child: child.reach(anchor), default=None)
        sides = [child for child in children if child is not main]
        loose = frozenset(part for side in sides for part in (*side.joints, *side.loose))
        if main is None:
            return _Branch([joint], np.array([anchor, self._far_end(joint)]), loose)
        if not main.forks and all(
            side is main or self._is_loose(joint, side, main) for side in onward
        ):
            points = np.vstack([anchor, main.points])
            return _Branch([joint, *main.joints], points, loose | main.loose)
        points = np.vstack([anchor, *(child.points for child in children)])
        return _Branch([joint, *main.joints], points, loose | main.loose, forks=True)

    def _is_loose(self, fork: int, side: _Branch, main: _Branch) -> bool:
        """Whether a side branch lies along the limb, and is lighter or shorter than the main."""
        anchor = self._data.xanchor[fork]
        bones = np.vstack([self._anchors_to(fork), main.points])
        limb_length = path_length(bones)
        if _distances(side.points, bones).max() > _ALONGSIDE * limb_length:
            return False
        mass_share = self._mass(side) / self._mass(main)
        main_reach = main.reach(anchor)
        side_reach = np.linalg.norm(side.points - anchor, axis=1).max()
        is_short = side_reach < _SHORTER * main_reach and mass_share < _HEAVIEST
        return mass_share < _LIGHT or (is_short and main_reach > _MIN_BELOW_FORK * limb_length)

    def _is_rod_on_foot(self, joint: int, branch: _Branch) -> bool:
        """Whether a light branch runs from far down a limb back up along it."""
        model = self._model
        link = model.jnt_bodyid[joint]
        carrier_mass = model.body_mass[model.body_weldid == link].sum()
        if branch.forks or self._mass(branch) > _ROD_OF_FOOT * carrier_mass:
            return False
        bones = self._anchors_to(joint)
        if len(bones) <= _JOINTS_ABOVE_FOOT:
            return False
        start, end = np.linalg.norm(branch.points[[0, -1]] - bones[0], axis=1)
        limb_length = path_length(bones)
        is_alongside = _distances(branch.points, bones).max() < _ALONGSIDE * limb_length
        return bool(is_alongside and start - end > _ROD_RISE * limb_length)

    def _anchors_to(self, joint: int) -> np.ndarray:
        """Return the anchors from the root down to a joint, `[n, 3]`."""
        joints = [joint]
        while self._above[joints[-1]] >= 0:
            joints.append(self._above[joints[-1]])
        return self._data.xanchor[joints[::-1]]

    def _mass(self, branch: _Branch) -> float:
        return float(self._model.body_subtreemass[self._model.jnt_bodyid[branch.joints[0]]])

    def _far_end(self, joint: int) -> np.ndarray:
        """Return the point of a joint's link that is furthest from it, by its shapes or mass."""
        model = self._model
        link = model.jnt_bodyid[joint]
        anchor = self._data.xanchor[joint]
        geoms = self._solid[model.body_weldid[model.geom_bodyid[self._solid]] == link]
        if not len(geoms):
            return 2 * self._data.subtree_com[link] - anchor
        points = hull_of(model, geoms).centres(self._data)
        return points[np.linalg.norm(points - anchor, axis=1).argmax()]


def _distances(points: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Return how far each of `[n, 3]` points is from the line through `[m, 3]` others."""
    distances = []
    for start, end in pairwise(line):
        bone = end - start
        along = ((points - start) @ bone / (bone @ bone + 1e-12)).clip(0, 1)
        distances.append(np.linalg.norm(points - start - along[:, None] * bone, axis=1))
    return np.min(distances, axis=0)
