"""The limb policy's actor and critic. Each leg is a node, and all legs share the weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.base import Acted, Actor, Critic, HiddenState, Network
from gnnpolicy.models.distributions import Distribution, Gaussian
from gnnpolicy.models.normaliser import Reduce, ValueHead
from gnnpolicy.policies.limbs.slots import LIMB_SLOTS
from gnnpolicy.policies.limbs.terms import CRITIC_TERMS, actor_terms, critic_columns, critic_terms
from gnnpolicy.policies.trunk import TrunkLayer, mean_over_legs
from gnnpolicy.tasks.walking.gait import STEERING_SIZE

LARGEST_INPUT = 8.0
_LOG_STD_RANGE = (-2.3, 0.0)
_ESTIMATE_WEIGHT = 0.3
_JITTER_WEIGHT = 0.04
_URGE_WEIGHT = 0.1
_HASTE_WEIGHT = 0.03
_CALM_URGE = -0.3  # so far below 0 that exploration noise seldom starts a step
_STAGGERED_HASTE = 0.7
_TRUE_VELOCITY = critic_columns("true_velocity")
_STAGGER = critic_columns("stagger")


class LeakyMemory(nn.Module):
    """Leaky averages whose contents and rates are learned: a minimal GRU (Feng et al., 2024).

    h' = (1 - r) h + r c, where the rate r and the content c depend on the input alone. So all
    steps' matrix products are made at once, and only that one line loops over time.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.write = nn.Linear(width, 2 * size)
        self.read = nn.Linear(width + size, width)
        with torch.no_grad():
            self.write.bias[:size] = torch.linspace(-4, 1, size)  # from 50 steps to about one

    def forward(
        self, states: Tensor, memory: Tensor, goes_on: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the new states, and the memory after the last step.

        Args:
            states: `[legs, steps * sims, width]`, step by step.
            memory: before the first step, `[legs, sims, size]`.
            goes_on: 0 where an episode ends with a step, and else 1, `[legs, steps, sims, 1]`.
                None for a single step.
        """
        rate, content = self.write(states).chunk(2, dim=-1)
        rate = rate.sigmoid()
        if goes_on is None:
            memory = memory.lerp(content, rate)
            memories = memory
        else:
            shape = goes_on.shape[1:3]
            continues = torch.cat([torch.ones_like(goes_on[:, :1]), goes_on[:, :-1]], dim=1)
            added = (rate * content).unflatten(1, shape).unbind(dim=1)
            kept = ((1 - rate).unflatten(1, shape) * continues).unbind(dim=1)
            steps = []
            for step_added, step_kept in zip(added, kept, strict=True):
                memory = torch.addcmul(step_added, step_kept, memory)
                steps.append(memory)
            memories = torch.cat(steps, dim=1)
        return states + silu(self.read(torch.cat([states, memories], dim=-1))), memory


class _LimbNetwork(Network):
    """Its inputs have fixed scales. Statistics of one robot would erase that robot's constants."""

    input_scale: Tensor

    def __init__(
        self,
        scales: dict[str, float],
        width: int,
        rounds: int,
        make_layer: Callable[[int], nn.Module],
    ) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("input_scale", torch.tensor([*scales.values()]))
        self.encoder = nn.Linear(len(self.input_scale), width)
        self.messages = nn.ModuleList(make_layer(width) for _ in range(rounds))
        self.is_recordable = make_layer is TrunkLayer

    @property
    def inputs(self) -> int:
        return len(self.input_scale)

    def observe(self, observation: Any, graph: GraphBatch, steps: int, total: Reduce) -> None:
        """There are no statistics to keep."""

    def encode(self, observation: Tensor) -> Tensor:
        scaled = self.view(observation) * self.input_scale
        return silu(self.encoder(scaled.clamp(-LARGEST_INPUT, LARGEST_INPUT)))


class LimbActor(_LimbNetwork, Actor):
    """Blocks of messages and memory. Each leg gives its action, and the trunk's velocity."""

    log_std: nn.Parameter

    def __init__(
        self, config: NetworkConfig, make_layer: Callable[[int], nn.Module] = TrunkLayer
    ) -> None:
        super().__init__(actor_terms(config), config.width, config.rounds, make_layer)
        self._memory_size = config.memory // config.rounds
        self.memories = nn.ModuleList(
            LeakyMemory(config.width, self._memory_size)
            for _ in range(config.rounds if config.memory else 0)
        )
        self.hidden = nn.Linear(config.width, config.width)
        self.output = nn.Linear(config.width, LIMB_SLOTS + 3)
        # The policy begins as the open-loop gait alone.
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.log_std = nn.Parameter(torch.full((2 * LIMB_SLOTS,), config.log_std))
        """Of each slot: on many legs, and then on two."""

    def forward(
        self, observation: Any, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Acted:
        if hidden_state is None and self.memories:
            size = self._memory_size * len(self.memories)
            hidden_state = observation.new_zeros(*observation.shape[:2], size)
        distribution, _, hidden_state = self._run(observation, graph, hidden_state, None)
        return distribution, hidden_state

    def unroll(
        self, observation: Any, graph: GraphBatch, hidden_state: HiddenState, restarted: Tensor
    ) -> tuple[Distribution, Tensor | None]:
        """The auxiliary loss teaches it to estimate its velocity, be smooth and catch pushes."""
        goes_on = (~restarted).to(observation.dtype)
        distribution, outputs, _ = self._run(
            observation, graph, hidden_state, goes_on[graph.batch][..., None]
        )
        scale = CRITIC_TERMS["true_velocity"].scale
        velocity = scale * observation[..., _TRUE_VELOCITY]
        slots, estimate = outputs.split([LIMB_SLOTS, 3], dim=-1)
        estimate_loss = (estimate - velocity.clamp(-LARGEST_INPUT, LARGEST_INPUT)).square().mean()
        means = distribution.mean.unflatten(1, restarted.shape[1:])
        jitter = means.diff(dim=1).square() * goes_on[graph.action_group, :-1]
        jitter_loss = jitter.sum() / (graph.num_nodes * max(1, jitter[0].numel()))
        steering_loss = _steering_loss(slots[..., -STEERING_SIZE:], observation[..., _STAGGER])
        loss = _ESTIMATE_WEIGHT * estimate_loss + _JITTER_WEIGHT * jitter_loss + steering_loss
        return distribution, loss

    def _run(
        self,
        observation: Tensor,
        graph: GraphBatch,
        hidden_state: HiddenState,
        goes_on: Tensor | None,
    ) -> tuple[Gaussian, Tensor, HiddenState]:
        """Return the distribution, each leg's slots and its velocity, and the hidden state."""
        states = self.encode(observation)
        memories = []
        for block, messages in enumerate(self.messages):
            states = messages(states, graph)
            if hidden_state is not None:
                memory = hidden_state.narrow(-1, block * self._memory_size, self._memory_size)
                states, memory = self.memories[block](states, memory, goes_on)
                memories.append(memory)
        outputs = self.output(states + silu(self.hidden(states)))
        by_slot = outputs[..., :LIMB_SLOTS].transpose(1, 2).flatten(0, 1)
        mean = by_slot.index_select(0, graph.action_node * LIMB_SLOTS + graph.action_slot)
        log_std = self.log_std.index_select(0, graph.action_kind)[:, None].clamp(*_LOG_STD_RANGE)
        distribution = self.gaussian(mean, log_std, graph.action_group, len(graph.ptr) - 1)
        return distribution, outputs, torch.cat(memories, dim=-1) if memories else None


def _steering_loss(steering: Tensor, stagger: Tensor) -> Tensor:
    """Draw the legs' votes towards quick steps after a push, which only the critic is told of.

    Exploration does not find that by itself: the gait averages the votes' noise away.
    """
    haste, urge = steering.split(1, dim=-1)
    urge_error = urge - (_CALM_URGE + (1 - _CALM_URGE) * stagger)
    haste_error = haste - _STAGGERED_HASTE * stagger
    return (_URGE_WEIGHT * urge_error.square() + _HASTE_WEIGHT * haste_error.square()).mean()


class LimbCritic(_LimbNetwork, Critic):
    """Pools each robot's legs into one value. It is told what the actor must remember."""

    reads_hidden_state = False

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(
            critic_terms(config), config.baseline_width, config.baseline_rounds, TrunkLayer
        )
        self.hidden = nn.Linear(config.baseline_width, config.hidden)
        self.head = ValueHead(config.hidden)

    def forward(
        self, observation: Any, graph: GraphBatch, hidden_state: HiddenState = None
    ) -> Tensor:
        states = self.encode(observation)
        for messages in self.messages:
            states = messages(states, graph)
        return self.head(silu(self.hidden(mean_over_legs(states, graph))))
