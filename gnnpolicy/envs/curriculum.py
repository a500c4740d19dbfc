"""`Curriculum`: where on the terrain each simulation starts, and how hard that place is."""

import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.robots.scene.surface import SKY
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task
from gnnpolicy.tasks.terrain.tiles import Terrain

_GOOD, _POOR = 0.7, 0.4  # shares of the speed asked
_STAGGERS = 1.2  # s. A fall this soon after a shove says nothing of the ground.


def next_level(
    level: np.ndarray, fell: np.ndarray, made: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Go up after an episode that kept up with its commands, and down after a poor one."""
    return level + (~fell & (made >= _GOOD * asked)) - (fell | (made < _POOR * asked))


class Curriculum:
    """Each simulation has a level. Unless it is `graded`, that is always the hardest."""

    def __init__(self, task: Task, terrain: Terrain, state: State, graded: bool) -> None:
        self._task, self._terrain, self._state, self._graded = task, terrain, state, graded
        self._top, self._points = len(terrain.centres) - 1, _underside(task.body)
        first = np.arange(state.sims) % (self._top // 2 + 1)
        self.level = first if graded else np.full(state.sims, self._top)
        self.progress = np.zeros((state.sims, 2))
        """The sums of the speeds made and asked in this episode."""
        self.shaken = np.zeros(state.sims)
        """The seconds for which a fall would still be put down to a shove."""

    def shoved(self, sims: np.ndarray) -> None:
        """Note that some simulations have just been shoved."""
        self.shaken[sims] = _STAGGERS

    def advance(self) -> None:
        """Count the step just taken."""
        self.shaken -= self._task.dt
        for column, speed in enumerate(self._task.progress(self._state)):
            self.progress[:, column] += np.nan_to_num(speed)

    def judge(self, sims: np.ndarray, fell: np.ndarray, rng: np.random.Generator) -> None:
        """Choose the levels of simulations whose episodes have ended."""
        if self._graded:
            fell = fell & (self.shaken[sims] <= 0)
            level = next_level(self.level[sims], fell, *self.progress[sims].T).clip(0)
            # One that has passed the hardest goes anywhere, so that easy ground is not forgotten.
            again = np.maximum(*rng.integers(self._top + 1, size=(2, len(sims))))
            self.level[sims] = np.where(level > self._top, again, level)
        self.progress[sims] = self.shaken[sims] = 0

    def place(self, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Move robots from home to somewhere on their level, and stand them on its slope."""
        state, body, terrain = self._state, self._task.body, self._terrain
        centres, reach = terrain.centres, terrain.reach
        count, home = len(sims), np.array([*body.nodes[0].com[:2], body.level])
        spots = centres[self.level[sims], rng.integers(centres.shape[1], size=count)]
        spots = np.column_stack([spots + rng.uniform(-reach, reach, (count, 2)), np.zeros(count)])
        yaw = rng.uniform(-np.pi, np.pi, (count, 1)) * self._task.any_heading
        if terrain.starts is not None:
            spots[:, :2] = terrain.starts[sims, :2]
            yaw = terrain.starts[sims, 2:]

        def moved(turn: Rotation) -> tuple[np.ndarray, np.ndarray]:
            points = (self._points - home) @ turn.as_matrix().swapaxes(1, 2)
            return points, state.surface.under(points + spots[:, None] + [0, 0, SKY])

        turn = Rotation.from_rotvec(yaw * [0, 0, 1])
        points, heights = moved(turn)
        level = np.concatenate([points[..., :2], np.ones_like(points[..., :1])], axis=-1)
        x, y, _ = (np.linalg.pinv(level, rcond=1e-3) @ heights[..., None])[..., 0].T
        # On a small base a slope is mere noise, and two legs should stand upright anyway.
        lean = np.arctan(np.column_stack([y, -x, 0 * x])).clip(-0.35, 0.35) * (len(body.legs) != 2)
        turn = Rotation.from_rotvec(lean) * turn
        points, heights = moved(turn)
        spots[:, 2] = (heights - points[..., 2]).max(axis=1)
        start = body.model.jnt_qposadr[body.robot.root_joints[0]]
        position, quat = np.hsplit(state.qpos[sims, start : start + 7], [3])
        quat = (turn * Rotation.from_quat(quat, scalar_first=True)).as_quat(scalar_first=True)
        state.qpos[sims, start : start + 7] = np.hstack([turn.apply(position - home) + spots, quat])


def _underside(body: Body) -> np.ndarray:
    """Return points that must not be under the ground, in the home pose, `[points, 3]`."""
    model, data = body.model, body.home.data
    geoms = ground.solid_geoms(model, body.robot)
    lowest = [(*data.geom_xpos[geom, :2], ground.lowest_point(model, data, geom)) for geom in geoms]
    # A foot is wider than the point that it stands on, and must clear the next stair.
    around = np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
    feet = [leg.patch + sign * leg.radius * around for leg in body.legs for sign in (-1, 1)]
    return np.vstack([lowest, *feet])
