"""A student imitates its teacher, and the joint graph trains on siblings."""

import mujoco
import numpy as np
import pytest
import torch

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.teacher import Teacher

QUICK = {"learner.sims": 4, "learner.horizon": 8, "learner.chunk": 4, "task.length": 20}


def train(bodies, out, steps=64, config=QUICK, **keywords):
    return gnnpolicy.train(bodies, steps=steps, out=out, config=config, threads=1, **keywords)


def test_a_student_of_centipede_runs_far_sooner_than_ppo_could_teach_it(tmp_path):
    config = {"learner.sims": 16, "learner.horizon": 16, "learner.minibatch": 64}
    config |= {"learner.teacher_steps": 12_000, "task.length": 100}
    run = train("centipede-4", tmp_path, 12_000, config, teacher="centipede")
    losses = [row["imitation_loss"] for row in run.metrics]
    assert losses[-1] < losses[0] / 4
    speeds = [
        gnnpolicy.evaluate(policy, "centipede-4", config={"task.length": 100})[0]["speed"]
        for policy in (run, "centipede")
    ]
    print(speeds)
    assert speeds[0] > speeds[1] / 2


def test_a_joint_graph_is_taught_the_targets_and_the_phase_of_a_limb_policy(tmp_path):
    student = train("robot-0", tmp_path, teacher="locomotion").policy
    teacher = gnnpolicy.load_run("locomotion").policy
    for parameter in teacher.actor.output.parameters():
        parameter.data.zero_()  # which leaves the gait unsteered, as a student has it
    env = student.make_env("robot-0")._simulations
    env = env_for([env.task], env.config, 1, 0)
    taught = Teacher(env, teacher.actor, teacher.config)
    taught.share = 1.0
    goal = [0.4, 0.0, 0.0]
    env.state.episodes.command[0] = torch.tensor(goal)
    controller = teacher.bind("robot-0")
    data = mujoco.MjData(controller.model)
    with torch.inference_mode():
        for _ in range(15):
            data.qpos = env.state.data("qpos")[0].numpy()
            data.qvel = env.state.data("qvel")[0].numpy()
            expected = controller.act(data, goal=goal)
            taught.step(torch.zeros(12, 1))
            np.testing.assert_allclose(env.state.data("ctrl")[0], expected, atol=1e-4)
    clock = env.history[1, 0, 0]
    assert clock > 0.1
    assert taught.buffers()["teacher_memory"][0, 0, 0] == pytest.approx(clock)


@pytest.mark.parametrize("kind", ["graph", "limbs"])
def test_a_student_on_siblings_resumes_exactly_and_goes_on_with_ppo(kind, tmp_path):
    config = QUICK | {"network.kind": kind, "network.width": 8, "task.random.siblings": 0.5}
    config |= {"learner.teacher_steps": 128}
    bodies = ["robot-0", "robot-1"]
    whole = train(bodies, tmp_path / "whole", 192, config, teacher="locomotion")
    is_imitating = ["imitation_loss" in row for row in whole.metrics]
    assert is_imitating[0]
    assert is_imitating[-2:] == [False, False]
    for steps in (64, 160, 192):
        parts = train(bodies, tmp_path / "parts", steps, config, teacher="locomotion", resume=True)
    torch.testing.assert_close(parts.policy.actor.state_dict(), whole.policy.actor.state_dict())


def test_the_joint_graph_meets_new_siblings(tmp_path, monkeypatch):
    from gnnpolicy.rl.robot_collector import RobotCollector

    seen = set()
    note = RobotCollector.note

    def noting(collector, rollout):
        seen.update(task.body.name for task in collector.env.state.robot_tasks)
        note(collector, rollout)

    monkeypatch.setattr(RobotCollector, "note", noting)
    train("robot-2", tmp_path, 96, QUICK | {"task.random.siblings": 1.0})
    numbers = [int(name.removeprefix("robot-")) for name in seen]
    assert len(numbers) == 3
    assert all(number % 12 == 2 and number > 1e6 for number in numbers)


@pytest.mark.parametrize(
    ("body", "teacher", "config", "message"),
    [
        ("robot-0", "centipede", {"network.kind": "limbs"}, "moves feet"),
        ("snake-3", "locomotion", {}, "cannot drive snake-3"),
        ("robot-0", "locomotion", {"network.clock": False}, "must be told"),
        ("CartPole-v1", "centipede", {}, "learner.teacher has no effect"),
        ("robot-0", "nobody", {}, "nobody"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused(body, teacher, config, message, tmp_path):
    with pytest.raises(Error, match=message):
        train(body, tmp_path, config=config, teacher=teacher)


def test_a_teacher_that_was_changed_in_python_must_be_saved(tmp_path):
    policy = gnnpolicy.load_run("centipede").policy
    policy.actor.set_noise(-2.0)
    with pytest.raises(Error, match=r"policy\.save"):
        train("centipede-4", tmp_path / "student", teacher=policy)
    saved = policy.save(tmp_path / "teacher")
    run = train("centipede-4", tmp_path / "student", teacher=saved)
    assert run.config.learner.teacher == str(saved)
