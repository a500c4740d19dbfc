"""Training on a device other than the CPU."""

import pytest
import torch
from support import QUICK, task_for
from torch.fx.experimental import _config as shapes
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gnnpolicy import Error, evaluate, train
from gnnpolicy.models.spec import spec_of
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl import trainer
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.training import defaults

aten = torch.ops.aten


class PretendGpu(TorchDispatchMode):
    """Lets `meta`, which holds no values, stand in for a GPU, which must not meet the CPU."""

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [x for x in tree_leaves([arguments, keywords]) if isinstance(x, torch.Tensor)]
        if any(x.is_meta for x in tensors):
            first = arguments[0]
            if function is aten._local_scalar_dense.default:
                return True if first.dtype == torch.bool else 1.0
            if torch.device("cpu") in tree_leaves([arguments[1:], keywords]):
                return torch.zeros(first.shape, dtype=first.dtype)
            if function is aten.copy_.default:
                return first
            assert all(x.is_meta or not x.ndim for x in tensors), function
        return function(*arguments, **keywords)


def iterate_on_pretend_gpu(monkeypatch, bodies, variant, prepare_actor=lambda actor: None):
    """Update once. Return the trainer and each weight's name with its gradient's device."""
    monkeypatch.setattr(trainer, "find_device", lambda *_: torch.device("meta"))
    given = QUICK | variant | {"learner.kl": "off", "task.length": 9}
    config = defaults.complete(given, {}, {})
    tasks = [task_for(body, config=config) for body in bodies]
    actor, critic = make_networks(config.network, spec_of(tasks[0].body), 0)
    prepare_actor(actor)
    collector = RobotCollector(tasks.__getitem__, bodies, [1] * len(bodies), config, ALONE)
    with PretendGpu(), shapes.patch(meta_nonzero_assume_all_nonzero=True):
        training = trainer.Trainer(collector, actor, critic)
        reached = set()
        for name, weight in training.actor.named_parameters():
            weight.register_hook(lambda gradient, name=name: reached.add((name, gradient.device)))
        training.iterate()
    return training, reached


@pytest.mark.parametrize(
    ("bodies", "variant"),
    [
        (["snake-3", "centipede-4"], {"sensors": "onboard"}),
        (["snake-3"], {"network.kind": "mlp"}),
        (["snake-3"], {"network.memory": 4}),
        (["robot-0", "robot-1"], {"network.kind": "pattern"}),
    ],
)
def test_no_operation_mixes_the_networks_device_with_the_cpu(monkeypatch, bodies, variant):
    training, reached = iterate_on_pretend_gpu(monkeypatch, bodies, variant)
    assert reached == {
        (name, torch.device("meta")) for name in dict(training.actor.named_parameters())
    }
    assert next(training.policy.parameters()).is_cpu


def test_the_stand_in_notices_a_tensor_that_was_left_on_the_cpu(monkeypatch):
    def add_a_constant(actor):
        actor.normaliser.register_forward_hook(lambda _, __, x: x + torch.zeros(x.shape))

    with pytest.raises(AssertionError, match="add"):
        iterate_on_pretend_gpu(monkeypatch, ["snake-3"], {}, add_a_constant)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_cuda_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(Error, match="Use --device cpu"):
        train("snake-3", device="cuda", out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_makes_the_update_that_the_cpu_does_and_the_run_moves_between_them():
    job = {"bodies": "snake-3", "steps": 1, "config": QUICK}
    on_gpu, on_cpu = (train(device=device, out=device, **job) for device in ("cuda", "cpu"))
    for name in ("kl", "policy_loss", "value_loss", "return"):
        assert on_gpu.metrics[0][name] == pytest.approx(on_cpu.metrics[0][name], rel=0.02, abs=1e-4)
    assert evaluate(on_gpu, episodes=1)[0]["length"] == 25
    assert train(steps=300, out="cuda", device="cpu", resume=True).metrics[-1]["steps"] >= 300
    assert train(steps=300, out="cpu", device="cuda", resume=True).metrics[-1]["steps"] >= 300
