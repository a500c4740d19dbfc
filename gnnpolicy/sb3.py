"""`GraphPolicy`: the graph networks as a policy class of stable-baselines3, on `make_env`."""

import copy
from typing import Any, Self

import torch
from torch import Tensor
from torch.func import functional_call
from torch_geometric.data import Batch, Data

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.feature_choice import with_features
from gnnpolicy.envs.joint_graph.features import GraphBatch, indexed
from gnnpolicy.errors import Error
from gnnpolicy.models.distributions import Gaussian
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.models.user.checks import validate
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.training.checks import check_settings

try:
    from stable_baselines3.common.distributions import DiagGaussianDistribution
    from stable_baselines3.common.policies import ActorCriticPolicy
except ImportError as error:
    raise ImportError(
        'GraphPolicy needs stable-baselines3. Run: pip install "gnnpolicy[sb3]"'
    ) from error

__all__ = ["GraphPolicy"]
_KINDS = ("graph", "transformer")
_FOR_MLPS = ("net_arch", "activation_fn", "log_std_init", "features_extractor_class", "use_sde")


class GraphPolicy(ActorCriticPolicy):
    """For PPO and A2C. It standardises the features itself, as in `gnnpolicy.train`.

    Its `policy_kwargs` are:
        graph: the environment's `graph`.
        config: a TOML path or a nested dict of `network` settings.
        layer: as for `train`.
        optimizer_class, optimizer_kwargs: as for any policy.
    """

    def __init__(
        self,
        *spaces_and_schedule: Any,
        graph: Data | None = None,
        config: settings.ConfigSource = None,
        layer: Any = None,
        **keywords: Any,
    ) -> None:
        if graph is None or "features" not in graph:
            raise Error('GraphPolicy needs policy_kwargs={"graph": env.graph}, from make_env.')
        if idle := [name for name in _FOR_MLPS if keywords.get(name, False) is not False]:
            raise Error(f"{idle[0]} has no effect on GraphPolicy. Give `config` network settings.")
        given = settings.read(config)
        self._own = {"graph": graph, "config": given, "layer": layer}
        self._network = with_features(_network(given, UserCode(layer=layer)), graph.features)
        self._graph = indexed(Batch.from_data_list([GraphBatch(**graph.to_dict())]))
        super().__init__(*spaces_and_schedule, **keywords)

    def _build(self, lr_schedule: Any) -> None:
        graph = self._own["graph"]
        needed = (graph.num_nodes, len(graph.features)), (len(graph.action_node),)
        if (shapes := (self.observation_space.shape, self.action_space.shape)) != needed:
            raise Error(
                f"The graph is for observations and actions of {needed}, and the environment has "
                f"{shapes}. Give its own graph, and use no wrapper that reshapes them."
            )
        seed, code = int(torch.randint(2**31, ())), UserCode(layer=self._own["layer"])
        self.actor, self.critic = make_networks(self._network, ModelSpec(), seed, code)
        if code.layer is not None:
            validate([self.actor, self.critic], code)
        self.statistics = copy.deepcopy(self.actor.normaliser)
        """During an update, the statistics with which its rollout was collected."""
        self._updating = False
        rate = {"lr": lr_schedule(1)}
        self.optimizer = self.optimizer_class(self.parameters(), **rate, **self.optimizer_kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        usual = super()._get_constructor_parameters()
        return {key: x for key, x in usual.items() if key not in _FOR_MLPS} | self._own

    def _nodes_first(self, obs: Any) -> Tensor:
        if self._graph.batch.device != obs.device:
            self._graph = self._graph.to(obs.device)
        return obs.float().transpose(0, 1).contiguous()

    def train(self, mode: bool = True) -> Self:
        """Keep the networks in eval mode, so that an update sees the very policy that acted."""
        super().train(mode)
        self.actor.eval()
        self.critic.eval()
        self._updating &= mode
        return self

    def set_training_mode(self, mode: bool) -> None:
        """Begin an update or end one. PPO and A2C call this before each update and each rollout."""
        super().set_training_mode(mode)
        self._updating = mode
        if mode:
            self.statistics.load_state_dict(self.actor.normaliser.state_dict())

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return actions, values and log-probabilities."""
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic)
        return actions, self.predict_values(obs), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return values, log-probabilities and entropies.

        In an update, the normalisers take in each minibatch for the next rollout. The minibatch
        itself is standardised as its own rollout was, so that the first probability ratio is 1.
        """
        if not (self._updating and torch.is_grad_enabled()):
            distribution = self.get_distribution(obs)
            return self.predict_values(obs), distribution.log_prob(actions), distribution.entropy()
        features = self._nodes_first(obs)
        for network in (self.actor, self.critic):
            network.normaliser.update(features, len(obs))
        as_collected = self.statistics.state_dict(prefix="normaliser.")
        gaussian, _ = functional_call(self.actor, as_collected, (features, self._graph))
        values = functional_call(self.critic, as_collected, (features, self._graph))
        distribution = _as_distribution(gaussian)
        return values.T, distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: Any) -> DiagGaussianDistribution:
        gaussian, _ = self.actor(self._nodes_first(obs), self._graph)
        return _as_distribution(gaussian)

    def predict_values(self, obs: Any) -> Tensor:
        return self.critic(self._nodes_first(obs), self._graph).T


def _as_distribution(gaussian: Gaussian) -> DiagGaussianDistribution:
    distribution = DiagGaussianDistribution(len(gaussian.mean))
    return distribution.proba_distribution(gaussian.mean.T, gaussian.log_std.T)


def _network(given: dict[str, Any], code: UserCode) -> NetworkConfig:
    config = settings.apply(Config(), given)
    others = {key: x for key, x in given.items() if not key.startswith("network.")}
    settings.refuse_idle(others, ("",), "GraphPolicy, which takes network settings")
    chosen = ("network.drop_features", "network.own_features")
    settings.refuse_idle(given, chosen, "GraphPolicy, which reads what make_env shows")
    check_settings(config, code, None)
    network = config.network
    if network.kind not in _KINDS or network.baseline != "graph" or network.memory:
        raise Error(
            "GraphPolicy is the graph network or the transformer, with the graph baseline and no "
            "memory. Leave network.kind, network.baseline and network.memory out."
        )
    return network
