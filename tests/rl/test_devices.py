"""Training on a device other than the CPU."""

from contextlib import ExitStack

import pytest
import torch
from stand_in_gpu import DEVICE, KeepsValues, StandInGpu
from support import QUICK, task_for

from gnnpolicy import Error, evaluate, train
from gnnpolicy.models.spec import spec_of
from gnnpolicy.policies.networks import make_networks
from gnnpolicy.rl import collectors, cuda_graphs
from gnnpolicy.rl.distributed import ALONE
from gnnpolicy.rl.robot_collector import RobotCollector
from gnnpolicy.rl.trainer import Trainer
from gnnpolicy.training import defaults

SMALL = {"learner.sims": 4, "learner.horizon": 4, "learner.chunk": 2, "learner.minibatch": 8}
SMALL |= {"learner.epochs": 1, "learner.kl": "off", "task.length": 5, "learner.bfloat16": False}
LIMBS = {"network.kind": "limbs", "network.width": 8, "network.memory": 8}


def trainer_for(bodies, settings, prepare_actor=lambda actor: None):
    config = defaults.complete(QUICK | SMALL | settings, {}, {})
    tasks = [task_for(body, config=config) for body in bodies]
    actor, critic = make_networks(config.network, spec_of(tasks[0].body), 0)
    prepare_actor(actor)
    collector = RobotCollector(tasks.__getitem__, bodies, [1] * len(bodies), config, ALONE)
    return Trainer(collector, actor, critic)


@pytest.fixture
def start_gpu(monkeypatch):
    """Return a function that makes later trainers use the stand-in, with the CPU's noise."""
    with ExitStack() as stack:

        def start():
            gpu = StandInGpu()
            monkeypatch.setattr(collectors, "find_device", lambda *_: DEVICE)
            monkeypatch.setattr(collectors, "generator_on", lambda _, source: source)
            monkeypatch.setattr(cuda_graphs, "capture", gpu.capture)
            stack.enter_context(KeepsValues())
            return stack.enter_context(gpu)

        yield start


@pytest.mark.parametrize(
    ("bodies", "settings", "is_recorded"),
    [
        (["snake-3", "centipede-4"], {"sensors": "onboard"}, True),
        (["robot-0", "robot-1"], LIMBS, True),
        (["snake-3"], {"network.memory": 4}, True),
        (["snake-3"], {"network.kind": "mlp"}, False),
    ],
)
def test_a_gpu_learns_what_the_cpu_does(start_gpu, bodies, settings, is_recorded):
    on_cpu = trainer_for(bodies, settings)
    expected = [on_cpu.learn() for _ in range(2)]
    gpu = start_gpu()
    on_gpu = trainer_for(bodies, settings)
    for metrics in expected:
        assert on_gpu.learn() == pytest.approx(metrics, rel=0.02, abs=1e-4)
    assert (gpu.replays > 0) == is_recorded
    assert next(on_gpu.actor.parameters()).device == DEVICE
    assert next(on_gpu.policy.parameters()).is_cpu


def test_a_control_step_makes_two_copies_and_a_minibatch_waits_once(start_gpu):
    gpu = start_gpu()

    def counts(horizon):
        """Return the copies of a rollout, and the waits of its update, after the first."""
        trainer = trainer_for(["robot-0"], LIMBS | {"learner.horizon": horizon})
        trainer.learn()
        copies = gpu.copies
        rollouts = trainer.collect()
        copies = gpu.copies - copies
        waits = gpu.waits
        trainer.update(rollouts)
        return torch.tensor([copies, gpu.waits - waits])

    # Four more steps, in which episodes end, make two more minibatches.
    assert (counts(8) - counts(4)).tolist() == [4 * 2, 2 * 1]


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda features: features + torch.zeros(features.shape), "mixes devices"),
        (lambda features: features * float(features.max()), "cannot turn to the host"),
    ],
)
def test_the_stand_in_notices_what_a_gpu_would_refuse(start_gpu, hook, message):
    def add_hook(actor):
        actor.normaliser.register_forward_hook(lambda _, __, features: hook(features))

    start_gpu()
    with pytest.raises(AssertionError, match=message):
        trainer_for(["snake-3"], {}, add_hook).learn()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_cuda_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(Error, match="Use --device cpu"):
        train("snake-3", device="cuda", out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_gpu_makes_the_update_that_the_cpu_does_and_the_run_moves_between_them():
    # The two devices draw different noise, so there is next to none.
    config = QUICK | {"network.log_std": -4, "learner.kl": "off", "learner.lr": 1e-6}
    job = {"bodies": "snake-3", "steps": 1, "config": config}
    on_gpu, on_cpu = (train(device=device, out=device, **job) for device in ("cuda", "cpu"))
    for name in ("entropy", "value_loss"):
        assert on_gpu.metrics[0][name] == pytest.approx(on_cpu.metrics[0][name], rel=0.5)
    assert evaluate(on_gpu, episodes=1)[0]["length"] == 25
    assert train(steps=300, out="cuda", device="cpu", resume=True).metrics[-1]["steps"] >= 300
    assert train(steps=300, out="cpu", device="cuda", resume=True).metrics[-1]["steps"] >= 300
