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
from gnnpolicy.policies.checks import check_graph_policy
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.training.checks import check_settings

try:
    from stable_baselines3.common.distributions import DiagGaussianDistribution
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
except ImportError as error:
    raise ImportError(
        'GraphPolicy needs stable-baselines3. Run: pip install "gnnpolicy[sb3]"'
    ) from error

__all__ = ["GraphPolicy"]
_MLP_OPTIONS = ("net_arch", "activation_fn", "log_std_init", "features_extractor_class", "use_sde")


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
        for name in _MLP_OPTIONS:
            if keywords.get(name, False) is not False:
                raise Error(f"{name} has no effect on GraphPolicy. Give `config` network settings.")
        given = settings.read(config)
        self._policy_kwargs = {"graph": graph, "config": given, "layer": layer}
        self._code = UserCode(layer=layer)
        self._network_config = with_features(_network_config(given, self._code), graph.features)
        self._graph = indexed(Batch.from_data_list([GraphBatch(**graph.to_dict())]))
        super().__init__(*spaces_and_schedule, **keywords)  # which calls `_build`

    def _build(self, lr_schedule: Schedule) -> None:
        self._check_spaces(self._policy_kwargs["graph"])
        seed = int(torch.randint(2**31, ()))  # from the generator that stable-baselines3 seeds
        self.actor, self.critic = make_networks(self._network_config, ModelSpec(), seed, self._code)
        if self._code.layer is not None:
            validate([self.actor, self.critic], self._code)
        self.statistics = copy.deepcopy(self.actor.normaliser)
        """During an update, the statistics with which its rollout was collected."""
        self._updating = False
        options: dict[str, Any] = {"lr": lr_schedule(1)}  # 1 is the share of training left
        self.optimizer = self.optimizer_class(self.parameters(), **options, **self.optimizer_kwargs)

    def _check_spaces(self, graph: Data) -> None:
        observation_shape = (graph.num_nodes, len(graph.features))
        action_shape = (len(graph.action_node),)
        needed = (observation_shape, action_shape)
        shapes = (self.observation_space.shape, self.action_space.shape)
        if shapes != needed:
            raise Error(
                f"The graph is for observations and actions of {needed}, and the environment has "
                f"{shapes}. Give its own graph, and use no wrapper that reshapes them."
            )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        parameters = super()._get_constructor_parameters()
        kept = {name: value for name, value in parameters.items() if name not in _MLP_OPTIONS}
        return kept | self._policy_kwargs

    def _nodes_first(self, obs: PyTorchObs) -> Tensor:
        """Turn `[samples, nodes, features]` into `[nodes, samples, features]`.

        It also moves the graph to their device, since `to` moves only parameters and buffers.
        """
        assert isinstance(obs, Tensor)
        if self._graph.batch.device != obs.device:
            self._graph = self._graph.to(obs.device)
        return obs.float().transpose(0, 1).contiguous()

    def train(self, mode: bool = True) -> Self:
        """Keep the networks in eval mode, so that an update sees the very policy that acted."""
        super().train(mode)
        self.actor.eval()
        self.critic.eval()
        if not mode:
            self._updating = False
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

    def evaluate_actions(
        self, obs: PyTorchObs, actions: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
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

    def get_distribution(self, obs: PyTorchObs) -> DiagGaussianDistribution:
        gaussian, _ = self.actor(self._nodes_first(obs), self._graph)
        return _as_distribution(gaussian)

    def predict_values(self, obs: PyTorchObs) -> Tensor:
        return self.critic(self._nodes_first(obs), self._graph).T


def _as_distribution(gaussian: Gaussian) -> DiagGaussianDistribution:
    distribution = DiagGaussianDistribution(len(gaussian.mean))
    return distribution.proba_distribution(gaussian.mean.T, gaussian.log_std.T)


def _network_config(given: dict[str, Any], code: UserCode) -> NetworkConfig:
    config = settings.apply(Config(), given)
    others = {key: value for key, value in given.items() if not key.startswith("network.")}
    settings.refuse_idle(others, ("",), "GraphPolicy, which takes network settings")
    feature_settings = ("network.drop_features", "network.own_features")
    settings.refuse_idle(given, feature_settings, "GraphPolicy, which reads what make_env shows")
    check_settings(config, code, None)
    check_graph_policy(config.network)
    return config.network
