"""`PolicyKind`: all that the rest of the library asks about a kind of policy."""

from typing import ClassVar

from torch_geometric.data import Data

from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask


class PolicyKind:
    """An observation, a network and an action map, with the defaults that suit them."""

    defaults: ClassVar[Settings] = {}
    """These replace the schema's."""
    default_task: ClassVar[Settings] = {}
    """The task to train at, if the caller names none."""
    fine_tuning: ClassVar[Settings] = {}
    """For a run with `--init`. These beat what it takes over from the other run."""
    unseen: ClassVar[Settings] = {"task.random.style": 0.0, "task.random.sight": 0.0}
    """These beat a recipe's, which would vary what the policy is not told."""
    searching: ClassVar[Settings] = {}
    """For a search. These beat all the others."""
    sees_each_robot = False
    """Whether the simulations of one batch may each have a robot of their own."""
    gives_joint_targets = False
    """Whether a torque motor's channel gets a target position, which needs a PD loop."""
    largest_action = 1.0
    takes_style = False
    """Whether it can be asked for a gait, frequency, lift and height, and shown the ground."""

    def connect(self, state: RobotState, config: Config) -> tuple[Observation, ActionMap]:
        """Return the observation and the action map for these robots."""
        raise NotImplementedError

    def networks(
        self, config: NetworkConfig, model_spec: ModelSpec, code: UserCode
    ) -> tuple[Actor, Critic]:
        """Return a fresh actor and critic."""
        raise NotImplementedError

    def input_names(self, config: NetworkConfig) -> dict[str, list[str]]:
        """Return the names of what the networks read, in their order. A run stores them."""
        raise NotImplementedError

    def action_count(self, body: Body) -> int:
        return len(body.actions)

    def control_period(self, body: Body) -> float | None:
        """Return the seconds between actions that suit this policy, if it has a preference."""
        return None

    def choose_task(self, body: Body, asked: type[TensorTask] | None) -> type[TensorTask] | None:
        """Return the task to use, or None for any. Refuse a robot or a task that it cannot do."""
        return asked

    def check_settings(self, config: Config, code: UserCode) -> None:
        """Refuse settings that mean nothing to this kind."""

    def check_simulable(self, body: Body) -> None:
        """Refuse a robot whose model this policy's controls cannot drive directly."""
        check_actuated(body)

    def check_style(self) -> None:
        """Refuse a style, or the ground's heights, unless the policy can use them."""
        if not self.takes_style:
            raise Error(
                "This policy takes no style, and does not see the ground. Leave those out, or use "
                "locomotion, or another policy with network.kind limbs."
            )

    def check_held_joints(self) -> None:
        """Refuse targets for joints outside the legs, unless the policy leaves those alone."""
        raise Error("This policy drives every joint itself. Leave `held` out, or use locomotion.")

    def node_links(self, task: TensorTask) -> list[int]:
        """Return the MuJoCo body of each node."""
        raise NotImplementedError

    def feature_names(self, config: NetworkConfig) -> list[str]:
        """Return the actor's features, for a caller's own loop."""
        raise NotImplementedError

    def structure(self, task: TensorTask) -> Data:
        """Return one robot's graph, for a caller's own loop."""
        raise NotImplementedError

    def indexed(self, batch: GraphBatch) -> GraphBatch:
        """Return a `Batch` of those graphs with all that the networks look up."""
        raise NotImplementedError

    def student_settings(self, student: NetworkConfig, teacher: Config) -> Settings:
        """Return what a network needs to learn from a teacher of this kind, or refuse it."""
        raise NotImplementedError


def check_actuated(body: Body) -> None:
    """Refuse a body that a policy cannot move."""
    if not body.actions:
        raise Error(
            f"{body.name} has no actuators, so a policy has nothing to move. "
            "Add an <actuator> section with a <motor> or <position> for each driven joint."
        )
