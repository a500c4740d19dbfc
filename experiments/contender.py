"""Our side in `benchmark.py`: `gnnpolicy.train`, with default settings, on one core."""

import tempfile

import race
import torch

import gnnpolicy
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.tasks.state import VELOCITY_STAGE


def acting(policy, name):
    """Return the policy as a function of Gymnasium's environments.

    Our simulator only supplies the kinematics of their states.
    """
    simulator = env_for([policy.task_on(name)], policy.config, race.EPISODES, 0, 1)
    state, network = simulator.robots[0].state, policy.actor

    @torch.no_grad()
    def act(envs, _):
        state.qpos[:] = [env.unwrapped.data.qpos for env in envs]
        state.qvel[:] = [env.unwrapped.data.qvel for env in envs]
        state.batch.forward(stage=VELOCITY_STAGE)
        action = network(simulator.observe(), simulator.graph)[0].mode.numpy().T
        state.body.write_ctrl(state.ctrl, action)
        return state.ctrl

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
