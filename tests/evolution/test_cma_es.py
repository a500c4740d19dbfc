"""CMA-ES within bounds, on bowls whose best points are known."""

import json

import numpy as np
import pytest
from cmaes import CMA
from support import SEED

from gnnpolicy.evolution.selection.cma_es import CmaEs
from gnnpolicy.evolution.selection.truncation import OffspringConfig, Pruning

OFFSPRING = OffspringConfig(31, 1.0)
SPREAD = 0.25


class Cube:
    original = [0.5] * 14

    def point(self, genome):
        return np.array(genome)

    def genome(self, point):
        return point.clip(0, 1).tolist()


class Budgeted(Cube):
    """The coordinates may sum to no more than the original's."""

    def genome(self, point):
        inside = point.clip(0, 1)
        return (inside * min(1, 7 / inside.sum())).tolist()


def searched(space, top, generations, unit=1.0, strategy=None):
    strategy = strategy or CmaEs(space, SEED, OFFSPRING, SPREAD)
    for _ in range(generations):
        candidates = strategy.ask(OFFSPRING)
        strategy.tell({x.id: -unit * np.square(x.genome - top).sum() for x in candidates})
    return strategy


def reopened(strategy, state):
    other = CmaEs(Cube(), SEED, OFFSPRING, SPREAD)
    other.load_state_dict(json.loads(json.dumps(state)), [x.to_row() for x in strategy.history])
    return other


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("at_bounds", [0, 3, 7, 14])
def test_the_best_point_is_found_on_the_bounds_too_whatever_the_fitness_unit(at_bounds, unit):
    top = np.where(np.arange(14) < at_bounds, 1.5, 0.3)
    [mean] = searched(Cube(), top, 45, unit).finalists(1)
    points = np.array([Cube.original, mean.genome, top.clip(0, 1)])
    start, reached, best = np.square(points - top).sum(axis=1)
    assert (start - reached) / (start - best) > 0.99


def test_the_best_point_is_found_on_a_budget():
    top = np.repeat([0.9, 0.5], 7)
    [mean] = searched(Budgeted(), top, 45).finalists(1)
    assert mean.genome == pytest.approx(top - 0.2, abs=0.05)


def test_pruning_keeps_the_draws_that_are_predicted_best():
    pruning = Pruning(20, lambda genomes: np.array(genomes)[:, 0])
    kept = CmaEs(Cube(), SEED, OFFSPRING, SPREAD).ask(OFFSPRING, pruning)
    assert len(kept) == OFFSPRING.size and min(candidate.genome[0] for candidate in kept) > 0.8


def test_a_checkpoint_continues_exactly():
    top = np.full(14, 1.5)
    strategy = searched(Cube(), top, 3)
    other = reopened(strategy, strategy.state_dict())
    ours, theirs = (searched(Cube(), top, 2, strategy=x).finalists(1) for x in (strategy, other))
    assert ours == theirs


def test_a_checkpoint_without_drawn_points_continues_from_the_mean_that_it_had():
    strategy = searched(Cube(), np.full(14, 1.5), 1)
    state = strategy.state_dict()
    state["told"] = [result[:2] for result in state["told"]]
    plain = CMA(np.array(Cube.original), SPREAD, population_size=OFFSPRING.size)
    plain.tell([(np.array(x.genome), -x.fitness) for x in strategy.history])
    assert reopened(strategy, state).finalists(1)[0].genome == pytest.approx(plain.mean)
