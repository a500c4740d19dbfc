"""Players that take turns."""

from unittest import mock

import numpy as np
import pyspiel
import pytest
import torch
from open_spiel.python.algorithms import exploitability
from open_spiel.python.algorithms.expected_game_score import policy_value
from open_spiel.python.policy import TabularPolicy
from support import SEED, same_weights

from gnnpolicy import Error, evaluate, train
from gnnpolicy.games.openspiel import Game
from gnnpolicy.games.self_play import play, rollout_of
from gnnpolicy.models.distributions import Categorical
from gnnpolicy.runs.opening import open_run

KUHN = "openspiel:kuhn_poker"


def always(option):
    def policy(observation, graph, memory):
        legal = observation["legal"]
        return Categorical.among(
            legal, 99.0 * (torch.arange(legal.shape[-1]) == option) * legal
        ), None

    return policy


def test_each_player_gets_its_own_turns_and_what_it_won():
    # The first passes, the second bets, and the first folds, whatever their cards.
    record = play(Game("kuhn_poker"), [always(0), always(1)], 3, torch.Generator())
    first, second = (rollout_of(record, [p], np.eye(2)[p], 1) for p in range(2))
    assert first.reward[:, 0].tolist() == [[0] * 3, [-1] * 3] and second.reward.tolist() == [
        [[1] * 3]
    ]
    assert first.terminated[:, 0, 0].tolist() == [False, True]
    assert (first.action.tolist(), second.action.tolist()) == ([[0] * 6], [[1] * 3])
    assert first.observation["seen"][0, :, :2].tolist() == [[1, 0]] * 6  # who is to move


def test_the_uniform_policy_has_the_known_nash_conv():
    gap = Game("Kuhn_Poker").nash_conv(lambda _, seen: np.full(seen["legal"].shape[1:], 0.5))
    assert gap == pytest.approx(11 / 12)


@pytest.mark.parametrize("algorithm", ["a2c", "rpg"])
def test_self_play_nears_the_equilibrium(algorithm):
    # At the higher rate, A2C circles the equilibrium so widely that some seeds end far from it.
    steps, lr = {"a2c": (24_000, 1.5e-3), "rpg": (8000, 3e-3)}[algorithm]
    config = {"learner.algorithm": algorithm, "learner.sims": 64, "learner.lr": lr}
    run = train(KUHN, steps=steps, seed=SEED, threads=1, config=config)
    with mock.patch.object(exploitability, "nash_conv", wraps=exploitability.nash_conv) as asked:
        rows = evaluate(run, episodes=300, stochastic=True)
    # That call was given the policy as a table, from which OpenSpiel sums over every possible game.
    game, learned = asked.call_args.args
    start, uniform = game.new_initial_state(), TabularPolicy(game)
    exact = [policy_value(start, [learned, uniform])[0], policy_value(start, [uniform, learned])[1]]
    assert rows[0]["nash_conv"] < 0.6 and sum(exact) > 0  # at random, 0.92 and 0
    for row, expected in zip(rows, exact, strict=True):
        assert row["return_mean"] == pytest.approx(expected, abs=4 * row["return_std"] / 300**0.5)


def test_teams_learn_in_turn_and_resume_exactly():
    config = {"learner.sides": "teams", "learner.algorithm": "a2c", "learner.sims": 8, "threads": 1}
    job = {"bodies": f"{KUHN}(players=4)", "config": config | {"network.memory": 4}}
    whole = train(steps=300, **job)
    learners = open_run(whole.path)[1]["learners"].values()
    steps = [learner["optimiser"]["0"]["steps"] for learner in learners]
    assert len(steps) == 2 and sum(steps) == len(whole.metrics) and abs(steps[0] - steps[1]) <= 1
    train(steps=150, out="run", **job)
    assert same_weights(train(steps=300, out="run", resume=True), whole)


def test_an_agent_plays_a_game_with_legal_moves_only():
    run = train("openspiel:tic_tac_toe", steps=1, threads=1, config={"learner.sims": 8})
    agents, state = (
        [run.policy.agent(p) for p in (0, 1)],
        pyspiel.load_game("tic_tac_toe").new_initial_state(),
    )
    while not state.is_terminal():
        move = agents[state.current_player()].act(
            state.observation_tensor(), mask=state.legal_actions_mask()
        )
        assert move in state.legal_actions()
        state.apply_action(move)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("kuhn_pokr", {}, "Did you mean 'kuhn_poker'"),
        ("kuhn_poker(cards=3)", {}, "Correct its parameters"),
        ("tiny_hanabi", {"learner.sides": "teams"}, "not zero-sum"),
        ("kuhn_poker", {"workers": 2}, "one process"),
    ],
)
def test_a_mistake_is_named(name, config, message):
    with pytest.raises(Error, match=message):
        train(f"openspiel:{name}", config=config)
