"""`PolicyModule`: a policy as an `nn.Module` on a PyG `Batch`, for the caller's own loop."""

import copy

from torch import nn
from torch.distributions import Normal
from torch_geometric.data import Batch, Data

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error, listed
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.models.baselines.mlp import FlatActor
from gnnpolicy.policies.kinds import kind_of


class PolicyModule(nn.Module):
    """Get one from `Policy.module`. Its weights are the policy's own, and no copy."""

    def __init__(self, actor: Actor, config: NetworkConfig) -> None:
        super().__init__()
        self.actor = actor
        self._kind = kind_of(config)
        self.features = tuple(self._kind.feature_names(config))

    def forward(self, batch: Data, memory: HiddenState = None) -> tuple[Normal, HiddenState]:
        """Return the distribution of all graphs' actions in a row, and the next memory.

        Args:
            batch: what an environment's `to_data` returns, or a `Batch` of those. If `x` is
                `[nodes, sims, features]`, the actions are `[actions, sims]`.
            memory: as last returned, or None when episodes begin or the policy has none.
        """
        if not isinstance(batch, GraphBatch):
            raise Error(
                "The policy takes `env.to_data(observation)`, or a Batch of those. In a Batch of "
                "any other Data, `action_node` would point into the first graph."
            )
        graph = copy.copy(batch) if isinstance(batch, Batch) else Batch.from_data_list([batch])
        self._check(graph)
        has_sims = graph.x.ndim == 3
        features = graph.x if has_sims else graph.x.unsqueeze(1)
        gaussian, hidden_state = self.actor(features, self._kind.indexed(graph), memory)
        std = gaussian.log_std.exp()
        if has_sims:
            return Normal(gaussian.mean, std), hidden_state
        return Normal(gaussian.mean[:, 0], std[:, 0]), hidden_state

    def _check(self, graph: GraphBatch) -> None:
        remedy = "Make the environment with `policy.make_env`."
        for names in graph.features:  # of each graph in the batch
            if names != self.features:
                differing = listed(sorted(set(names) ^ set(self.features)) or ["their order"])
                raise Error(f"The graph's features are not the policy's: see {differing}. {remedy}")
        if graph.x.shape[-1] != len(self.features):
            raise Error(f"x has {graph.x.shape[-1]} features, not {len(self.features)}. {remedy}")
        if isinstance(self.actor, FlatActor) and graph.num_graphs > 1:
            raise Error("This MLP reads one graph. Give `to_data` all the observations at once.")
