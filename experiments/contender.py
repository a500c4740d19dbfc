"""Our side in `benchmark.py`: `gnnpolicy.train`, with default settings, on one core."""

import tempfile

import numpy as np
import race
import torch

import gnnpolicy
from gnnpolicy.policies.kinds import env_for


def acting(policy, name):
    """Return the policy as a function of Gymnasium's environments.

    Our simulator only supplies the kinematics of their states.
    """
    task = policy.task_on(name)
    simulator = env_for([task], policy.config, race.EPISODES, 0, 1)
    [batch] = simulator.simulation.batches

    @torch.no_grad()
    def act(envs, _):
        batch.array("qpos")[:] = [env.unwrapped.data.qpos for env in envs]
        batch.array("qvel")[:] = [env.unwrapped.data.qvel for env in envs]
        simulator.simulation.forward(np.arange(race.EPISODES))
        action = policy.actor(simulator.observe(), simulator.graph)[0].mode.numpy().T
        task.body.write_ctrl(batch.array("ctrl"), action)
        return batch.array("ctrl")

    return act


def main():
    trial, _ = race.Trial.from_command_line()
    torch.set_num_threads(1)

    def watch(run, metrics):
        return trial.goes_on(metrics["steps"], lambda: acting(run.policy, trial.name))

    config = {"learner.sims": 2, "learner.horizon": 8} if trial.quick else None
    with tempfile.TemporaryDirectory() as out:
        gnnpolicy.train(
            trial.name,
            steps=race.MOST_STEPS,
            seed=trial.seed,
            out=out,
            threads=1,
            config=config,
            callback=watch,
        )


if __name__ == "__main__":
    main()
