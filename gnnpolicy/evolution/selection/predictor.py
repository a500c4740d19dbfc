"""A graph network that predicts which bodies will do well, from the bodies alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from gnnpolicy.envs.joint_graph.features import GraphBatch, join
from gnnpolicy.models.layers import MessagePassingLayer, pool
from gnnpolicy.models.normaliser import Normaliser
from gnnpolicy.processors import torch_threads
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS

_WIDTH = 32
_HIDDEN = 64
_ROUNDS = 2
_KEEP_PROBABILITY = 0.5  # of dropout
_GRADIENT_STEPS = 8  # after each generation
_LR = 3e-3


class _Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.normaliser = Normaliser(len(NODE_DESCRIPTORS))
        self.encoder = nn.Linear(len(NODE_DESCRIPTORS), _WIDTH)
        self.rounds = nn.ModuleList(MessagePassingLayer(_WIDTH) for _ in range(_ROUNDS))
        self.hidden = nn.Linear(2 * _WIDTH, _HIDDEN)
        self.output = nn.Linear(_HIDDEN, 1)

    def forward(self, graph: GraphBatch, masks: Tensor) -> Tensor:
        """Return `[bodies]`. `masks` are `[2, bodies or 1, hidden]`, for the head's two inputs."""
        nodes = self.encoder(self.normaliser(graph.node_descriptors[:, None])).relu()
        for layer in self.rounds:
            nodes = layer(nodes, graph, nodes.new_zeros(len(nodes), 1, _WIDTH))
        pooled_mask, hidden_mask = masks
        hidden = self.hidden(pool(nodes, graph.bodies)[:, 0] * pooled_mask).relu()
        return self.output(hidden * hidden_mask)[:, 0]


class Predictor:
    """Learns how bodies compare within a generation, which is what selection goes by."""

    def __init__(self, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._network = _Network()
        self._optimizer = Optimizer([self._network], max_norm=1.0, momentum=0.9)
        self._generator = torch.Generator().manual_seed(seed)

    def draw_masks(self, count: int = 1) -> Tensor:
        """Return dropout masks. One that all candidates share is a Thompson sample."""
        kept = torch.rand(2, count, _HIDDEN, generator=self._generator) < _KEEP_PROBABILITY
        return kept.float() / _KEEP_PROBABILITY

    @torch.no_grad()
    @torch_threads(1)
    def predict(self, bodies: Sequence[Body], masks: Tensor | None = None) -> np.ndarray:
        """Return a score for each body, in standard deviations of a generation's fitness."""
        if masks is None:
            masks = torch.ones(2)
        return self._network(join(bodies), masks).numpy()

    @torch_threads(1)
    def learn(self, generations: Sequence[tuple[Sequence[Body], Sequence[float]]]) -> None:
        """Take a few steps on the bodies and fitnesses of some generations, the last one new."""
        newest = join(generations[-1][0])
        self._network.normaliser.update(newest.node_descriptors[:, None], newest.num_graphs)
        drawn = torch.randint(
            len(generations), (_GRADIENT_STEPS - 1,), generator=self._generator
        ).tolist()
        for index in [*drawn, -1]:
            bodies, fitnesses = generations[index]
            target = torch.tensor(fitnesses)
            target = (target - target.mean()) / (target.std(correction=0) + 1e-9)
            predicted = self._network(join(bodies), self.draw_masks(len(bodies)))
            loss = (predicted - predicted.mean() - target).square().mean()
            self._optimizer.step(self._optimizer.gradient(loss), [_LR])

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self._network.state_dict(),
            "optimiser": self._optimizer.state_dict(),
            "generator": self._generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimiser"])
        self._generator.set_state(state["generator"])


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Return Spearman's correlation. Ties share a rank, and a constant gives 0."""
    first_ranks = _centred_ranks(first)
    second_ranks = _centred_ranks(second)
    norm = np.sqrt((first_ranks @ first_ranks) * (second_ranks @ second_ranks))
    return float(first_ranks @ second_ranks / max(norm, 1))


def _centred_ranks(values: ArrayLike) -> np.ndarray:
    """Return for each value how many are below it, less how many are above it."""
    return np.sign(np.subtract.outer(values, values)).sum(axis=1)
