"""A recording gives what torch gives, on inputs that it was not recorded with."""

import copy

import numpy as np
import pytest
import torch
from support import random_state
from torch.nn.functional import pad, silu

import gnnpolicy
from gnnpolicy.deploy.replay import Replay

WEIGHT = torch.linspace(-1, 1, 12).view(4, 3).requires_grad_()
ROWS = torch.tensor([1, 0, 1])
FUNCTIONS = {
    "arithmetic": lambda x: (1 - x) * x[:1] / (x.abs() + 2) - (-x).floor() + (x > 0).float(),
    "scaled": lambda x: torch.add(x, x.sin(), alpha=3),
    "clamps": lambda x: x.clamp(max=0.2) + x.clamp(min=-0.1) + x.clamp(x[:1] - 1, x[:1].cos() + 2),
    "lerp": lambda x: x.lerp(x * x, 0.3) + (x + 1).lerp_(x, x),
    "products": lambda x: torch.addmm(WEIGHT[0], x, WEIGHT) @ (x.T[None] @ x[None])[0, :3],
    "sums": lambda x: x.sum(0) + x.sum(1, keepdim=True) + x.sum(),
    "copies": lambda x: torch.cat([x.T.reshape(3, 4), x.index_select(0, ROWS)], dim=-1),
    "pads": lambda x: pad(x, (0, 2, 0, 1), value=3.0) + pad(x, (2, 0, 1, 0)),
    "in place": lambda x: x.new_zeros(2, 4).index_add_(0, ROWS, x).mul_(2).clamp_(-1, 1),
    "others": lambda x: silu(x).flip(1) + torch.maximum(x, WEIGHT.T),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_equals_torch(name):
    function = FUNCTIONS[name]
    replay, inputs = Replay(lambda x: (function(x),), torch.randn(3, 4)), torch.randn(3, 3, 4)
    for one in (replay, copy.deepcopy(replay)):
        outputs = [one(x.numpy())[0] for x in inputs]
        expected = [function(x).detach().numpy() for x in inputs]
        assert np.array(outputs) == pytest.approx(np.array(expected), abs=1e-5)


def test_a_branch_on_the_input_is_refused():
    with pytest.raises(TypeError, match="cannot be replayed"):
        Replay(lambda x: (x if x.sum() > 0 else -x,), torch.ones(2))


@pytest.mark.parametrize("body", ["robot-0", "robot-1"])
def test_a_hook_runs_on_each_step_and_changes_no_control(body):
    policy, calls = gnnpolicy.load_run("locomotion").policy, []
    with torch.inference_mode():
        recorded = policy.bind(body)
    policy.actor.hidden.register_forward_hook(lambda *_: calls.append(1))
    hooked = policy.bind(body)
    for seed in range(5):
        data = random_state(hooked._task.body, seed)
        expected = hooked.act(data, goal=(0.3, 0.1, -0.2))
        assert recorded.act(data, goal=(0.3, 0.1, -0.2)) == pytest.approx(expected, abs=1e-5)
    assert len(calls) == 5
