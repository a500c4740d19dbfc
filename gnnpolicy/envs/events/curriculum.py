"""`TerrainCurriculum`: where on the terrain each simulation starts, and how hard that place is."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from gnnpolicy.envs.events.event import Event
from gnnpolicy.envs.events.pushes import Pushes
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.scene.surface import SKY, Surface
from gnnpolicy.tasks.constants import pad_and_stack
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.terrain.tiles import Terrain

_GOOD = 0.7  # of the speed asked
_POOR = 0.4
_LARGEST_LEAN = 0.35  # rad
_undersides: WeakKeyDictionary[Body, np.ndarray] = WeakKeyDictionary()


def next_level(
    level: np.ndarray, fell: np.ndarray, made: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """Go up after an episode that kept up with its commands, and down after a poor one."""
    return level + (~fell & (made >= _GOOD * asked)) - (fell | (made < _POOR * asked))


class TerrainCurriculum(Event):
    """Each environment has a level. Unless it is `graded`, that is always the hardest."""

    def __init__(self, state: RobotState, graded: bool, pushes: Pushes | None) -> None:
        self._state = state
        self._graded = graded
        self._pushes = pushes
        self._terrains: list[Terrain] = [task.terrain for task in state.robot_tasks if task.terrain]
        self._surfaces = [Surface(task.body) for task in state.robot_tasks]
        self._top = len(self._terrains[0].centres) - 1
        easy_levels = np.arange(state.num_envs) % state.sims % (self._top // 2 + 1)
        self.level = easy_levels if graded else np.full(state.num_envs, self._top)
        self.progress = np.zeros((state.num_envs, 2))
        """The sums of the speeds made and asked in this episode."""

    def after_step(self) -> None:
        speeds = self._state.for_each_task(lambda task, part: task.progress(part))
        self.progress += speeds.nan_to_num().numpy()

    def before_reset(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        steps = self._state.episodes.steps.numpy()
        played = env_ids[steps[env_ids] > 0]
        if self._graded:
            fell = (steps < self._state.episodes.limit.numpy())[played]
            if self._pushes:  # a fall after a push says nothing of the ground
                fell &= ~self._pushes.is_staggering()[played]
            level = next_level(self.level[played], fell, *self.progress[played].T).clip(0)
            # One that has passed the hardest goes anywhere, so that easy ground is not forgotten.
            anywhere = rng.integers(self._top + 1, size=(2, len(played))).max(axis=0)
            self.level[played] = np.where(level > self._top, anywhere, level)
        self.progress[env_ids] = 0

    def place(self, env_ids: np.ndarray, rng: np.random.Generator) -> None:
        """Move robots from home to somewhere on their level, and stand them on its slope."""
        state = self._state
        qpos = state.data("qpos").numpy()[env_ids]
        for robot, sims, rows in state.simulation.split(env_ids):
            bodies = [state.simulation.batches[robot].bodies[sim] for sim in sims]
            spots, yaw = self._draw_starts(robot, sims, self.level[env_ids[rows]], rng)
            start = bodies[0].model.jnt_qposadr[bodies[0].robot.root_joints[0]]
            root = qpos[rows, start : start + 7]
            root[:] = _stood_on(self._surfaces[robot], bodies, root, spots, yaw)
        state.simulation.write("qpos", env_ids, torch.from_numpy(qpos))

    def _draw_starts(
        self, robot: int, sims: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return places, `[sims, 2]`, and turns from the heading at home, `[sims]`."""
        terrain = self._terrains[robot]
        if terrain.starts is not None:
            return terrain.starts[sims, :2], terrain.starts[sims, 2]
        count = len(sims)
        centres = terrain.centres[levels, rng.integers(terrain.centres.shape[1], size=count)]
        spots = centres + rng.uniform(-terrain.reach, terrain.reach, (count, 2))
        largest_turn = np.pi if self._state.robot_tasks[robot].any_heading else 0.0
        return spots, rng.uniform(-largest_turn, largest_turn, count)

    def buffers(self) -> dict[str, Tensor]:
        return {
            "terrain_level": torch.from_numpy(self.level),
            "progress": torch.from_numpy(self.progress),
        }


def _stood_on(
    surface: Surface, bodies: list[Body], root: np.ndarray, spots: np.ndarray, yaw: np.ndarray
) -> np.ndarray:
    """Return free joints' `qpos`, `[count, 7]`, moved so that the robots rest on the ground."""
    origins = np.array([[*body.nodes[0].com[:2], body.level] for body in bodies])
    underside = pad_and_stack([_underside(body) for body in bodies]) - origins[:, None]
    places = np.column_stack([spots, np.zeros(len(spots))])

    def turned(turn: Rotation) -> tuple[np.ndarray, np.ndarray]:
        points = underside @ turn.as_matrix().swapaxes(1, 2)
        return points, surface.under(points + places[:, None] + [0, 0, SKY])

    turn = Rotation.from_rotvec(np.outer(yaw, [0, 0, 1]))
    # On a small base a slope is mere noise, and two legs should stand upright anyway.
    if len(bodies[0].legs) != 2:
        turn = _lean_with_the_ground(*turned(turn)) * turn
    points, heights = turned(turn)
    places[:, 2] = (heights - points[..., 2]).max(axis=1)
    attitude = turn * Rotation.from_quat(root[:, 3:], scalar_first=True)
    position = turn.apply(root[:, :3] - origins) + places
    return np.hstack([position, attitude.as_quat(scalar_first=True)])


def _lean_with_the_ground(points: np.ndarray, heights: np.ndarray) -> Rotation:
    """Return the tilt of the plane that fits the ground's heights under `[count, points, 3]`."""
    terms = np.concatenate([points[..., :2], np.ones_like(points[..., :1])], axis=-1)
    slope_x, slope_y, _ = (np.linalg.pinv(terms, rcond=1e-3) @ heights[..., None])[..., 0].T
    lean = np.arctan(np.column_stack([slope_y, -slope_x, np.zeros_like(slope_x)]))
    return Rotation.from_rotvec(lean.clip(-_LARGEST_LEAN, _LARGEST_LEAN))


def _underside(body: Body) -> np.ndarray:
    """Return points that must not be under the ground, in the home pose, `[points, 3]`."""
    if body not in _undersides:
        model = body.model
        data = body.home.data
        lowest = [
            (*data.geom_xpos[geom, :2], floor.lowest_point(model, data, geom))
            for geom in floor.solid_geoms(model, body.robot)
        ]
        # A foot is wider than the point that it stands on, and must clear the next stair.
        corners = np.array([[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0]])
        feet = [leg.patch[:, None] + leg.radius * corners for leg in body.legs]
        _undersides[body] = np.vstack([lowest, *(foot.reshape(-1, 3) for foot in feet)])
    return _undersides[body]
