"""Build the networks that a run's settings describe."""

import torch

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import NO_CODE, UserCode
from gnnpolicy.envs.joint_graph.user_features import find_features
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user.parts import parts_of
from gnnpolicy.models.user.sequential import sequential_without_import
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.processors import torch_threads


def make_networks(
    config: NetworkConfig, model_spec: ModelSpec, seed: int, code: UserCode = NO_CODE
) -> tuple[Actor, Critic]:
    """Return a fresh actor and critic, leaving torch's global generator as it was."""
    with (
        torch.random.fork_rng(devices=[]),
        torch_threads(1),  # the same bits on any machine size
        sequential_without_import(),
    ):
        torch.manual_seed(seed)
        actor, critic = kind_of(config).networks(config, model_spec, code)
        if code.network is not None:
            # A call gives a lazy module its weights, and shows a wrong one before a run is made.
            with torch.no_grad():
                for part in parts_of([actor.eval(), critic.eval()]):
                    part.probe(batch_seed=0)
    actor.user_features = find_features(code.features)
    # An environment's actions may have no bounds, and then nothing clips them.
    actor.clipped_mean = config.clipped_mean and not model_spec.environment
    # Dropout or batch statistics would make the update see another policy than the rollout did.
    return actor.eval(), critic.eval()
