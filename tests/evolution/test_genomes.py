"""Design spaces, mutations, selection and the predictor, without any training."""

import json
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SEED, case

import gnnpolicy
from gnnpolicy import Error
from gnnpolicy.config.schema import SearchConfig
from gnnpolicy.evolution.selection.predictor import Predictor, rank_correlation
from gnnpolicy.evolution.selection.truncation import OffspringConfig, Pruning, Selection
from gnnpolicy.evolution.spaces import mutation
from gnnpolicy.evolution.spaces.built_in import BUILT_IN
from gnnpolicy.evolution.spaces.genome import Limb
from gnnpolicy.evolution.spaces.robot import RobotSpace
from gnnpolicy.evolution.spaces.space import offspring

SEEDS = st.integers(0, 2**32 - 1)


def lineage(space, seed, length=25):
    rng = np.random.default_rng(seed)
    genomes = [space.sample(rng)]
    for _ in range(length):
        others = genomes[-3:] * (rng.random() < 0.3)
        genomes.append(offspring(space, genomes[-1], others, rng, fine=rng.random() < 0.2))
    return genomes


@pytest.mark.parametrize("name", BUILT_IN)
@settings(max_examples=8)
@given(seed=SEEDS, designed=st.booleans())
def test_any_chain_of_mutations_compiles_keeps_its_bounds_and_survives_json(name, seed, designed):
    start = "design" if designed and BUILT_IN[name].design else "random"
    space = BUILT_IN[name](SearchConfig(method="nge", start=start))
    genomes = lineage(space, seed)
    for genome in genomes:
        tree = Limb.from_json(json.loads(json.dumps(genome)))
        limbs = list(tree.walk())[1:]
        assert tree.to_json() == genome and 1 <= tree.size - 1 <= 9
        assert len({limb.id for limb in limbs}) == len(limbs)
        for gene, (low, high) in space.rules.genes.items():
            assert all(low <= limb.genes[gene] <= high for limb in limbs)
    assert space.build(genomes[-1]).compile().nbody == 1 + tree.size


@pytest.mark.parametrize("name", ["fish", "crawler"])
@settings(max_examples=8)
@given(seed=SEEDS)
def test_a_symmetric_body_is_its_own_mirror_image_in_any_mirrored_pose(name, seed):
    space = BUILT_IN[name](SearchConfig(method="nge"))
    model = space.build(lineage(space, seed)[-1]).compile()
    data, rng = mujoco.MjData(model), np.random.default_rng(seed)
    for joint in (model.joint(i).name for i in range(model.njnt)):
        if "_twin" in joint:
            data.joint(joint).qpos = data.joint(joint.replace("_twin", "")).qpos = rng.normal()
    mujoco.mj_forward(model, data)
    twins = [model.body(i).name for i in range(model.nbody) if "_twin" in model.body(i).name]
    assert 2 * len(twins) == model.nbody - 2
    for twin in twins:
        first = data.body(twin.removesuffix("_twin"))
        assert data.body(twin).xipos == pytest.approx(first.xipos * [1, -1, 1], abs=1e-9)


@given(seed=SEEDS)
def test_reshaping_leaves_the_other_limbs_their_ids_and_genes(seed):
    rules, rng = BUILT_IN["crawler"].rules, np.random.default_rng(seed)
    tree = mutation.sample(replace(rules, max_limbs=20), rng)
    before = {limb.id: limb.genes for limb in tree.walk()}
    for change, sign in (
        (mutation.add_limb, 1),
        (mutation.copy_subtree, 1),
        (mutation.delete_subtree, -1),
    ):
        after = {
            limb.id: limb.genes for limb in change(tree, replace(rules, max_limbs=20), rng).walk()
        }
        assert all(after[i] == before[i] for i in after.keys() & before.keys())
        assert before.keys() < after.keys() if sign > 0 else after.keys() <= before.keys()
    with pytest.raises(TypeError):
        tree.children[0].genes["gear"] = 1


@given(seed=SEEDS)
def test_resizing_moves_a_size_alike_in_every_limb_and_nothing_else(seed):
    rules, rng = BUILT_IN["walker"].rules, np.random.default_rng(seed)
    tree = mutation.sample(replace(rules, initial_limbs=6), rng)
    resized = mutation.resize(tree, rules, rng, 1e-6)
    pairs = list(zip(tree.walk(), resized.walk(), strict=True))[1:]
    for gene in rules.genes:
        shifts = [new.genes[gene] - old.genes[gene] for old, new in pairs]
        assert shifts == pytest.approx([shifts[0] * (gene in rules.size_genes)] * 6, abs=1e-12)


def test_a_leg_moves_to_the_torsos_other_end_and_a_new_limb_continues_its_parent():
    space, rng = BUILT_IN["walker"](SearchConfig()), np.random.default_rng(SEED)
    moved = space.build(mutation.move_subtree(space.design, space.rules, rng).to_json())
    assert sorted(leg.pos[2] for leg in moved.body("torso").bodies) == pytest.approx([-0.3, 0.3])
    for limb in list(mutation.sample(replace(space.rules, initial_limbs=9), rng).walk())[1:]:
        assert all(child.genes["at"] == child.genes["way"] == 1 for child in limb.children)


def test_the_hand_made_walkers_relatives_differ_in_size_and_in_where_their_legs_are():
    space, rng = BUILT_IN["walker"](SearchConfig(start="design")), np.random.default_rng(SEED)
    trees = [Limb.from_json(space.sample(rng)) for _ in range(100)]
    assert {tree.size - 1 for tree in trees} >= {2, 3, 4, 5, 6}
    assert 25 < sum(any(leg.genes["at"] < 0 for leg in tree.children) for tree in trees) < 80


def test_a_gene_at_its_bound_leaves_it_less_often():
    rng, bounds = np.random.default_rng(SEED), {"edge": (0, 1), "middle": (0, 1)}
    children = [mutation.nudged({"edge": 1, "middle": 0.5}, bounds, rng, 0.1) for _ in range(2000)]
    assert np.mean([child["middle"] < 0.5 for child in children]) == pytest.approx(1 / 8, abs=0.03)
    assert np.mean([child["edge"] < 1 for child in children]) == pytest.approx(1 / 24, abs=0.02)


def test_a_fixed_topology_keeps_the_hand_made_limbs():
    space = BUILT_IN["walker"](SearchConfig(start="design", topology="fixed"))
    for genome in lineage(space, 0, 60):
        assert [limb.id for limb in Limb.from_json(genome).walk()] == list(range(7))


@pytest.mark.parametrize("robot", ["Ant-v5", "Walker2d-v5", case(11)], ids=str)
@settings(max_examples=3)
@given(seed=SEEDS)
def test_a_robots_variations_keep_to_the_budgets(robot, seed):
    body = gnnpolicy.load_body(robot)
    space = RobotSpace(body, SearchConfig(topology="free", mass_budget=0.95))

    def motors(one):
        return sum(np.linalg.norm(action.effect) for action in one.actions)

    varied = gnnpolicy.load_body(space.build(lineage(space, seed)[-1]))
    assert varied.mass <= 0.9501 * body.mass and motors(varied) <= 1.001 * motors(body)


class Line:
    def sample(self, rng):
        return rng.normal()

    def mutate(self, genome, rng):
        return genome + rng.normal()


def test_selection_climbs_by_ask_and_tell_and_the_dropped_never_breed():
    selection = Selection(Line(), SEED, lambda x: "too low" if x < 0.5 else None)
    for _ in range(30):
        asked = selection.ask(OffspringConfig(8, 0.5))
        selection.tell({one.id: "cheat" if one.genome > 5 else one.genome for one in asked})
    history = selection.history
    assert len(asked) == 8 and 4.8 < selection.living[0].fitness <= 5
    assert {one.dropped for one in history} == {None, "too low", "cheat"}
    assert not any(history[one.parent].dropped for one in history if one.parent is not None)
    with pytest.raises(Error, match=r"in a row could not be used.*never"):
        Selection(Line(), SEED, lambda _: "never").ask(OffspringConfig(2, 0.5))


def test_pruning_keeps_the_newcomers_that_are_rated_best():
    kept = Selection(Line(), SEED, lambda _: None).ask(
        OffspringConfig(4, 0.5), Pruning(50, np.array)
    )
    assert len(kept) == 4 and min(one.genome for one in kept) > 1.5


def test_rank_correlation_is_spearmans():
    assert rank_correlation([1, 2, 3, 4], [10, 300, 20, 4000]) == pytest.approx(1 - 6 * 2 / 60)
    assert rank_correlation([1, 2, 3], [5, 5, 5]) == 0


def test_the_predictor_ranks_unseen_bodies_and_a_thompson_sample_is_one_function():
    space, rng = BUILT_IN["walker"](SearchConfig()), np.random.default_rng(SEED)
    bodies = [gnnpolicy.load_body(space.build(space.sample(rng))) for _ in range(48)]
    seen, unseen, predictor = bodies[:32], bodies[32:], Predictor(SEED)
    for _ in range(10):
        predictor.learn([(seen, [body.mass for body in seen])])
    assert rank_correlation(predictor.predict(unseen), [body.mass for body in unseen]) > 0.6
    first, second = (predictor.predict(unseen[:1] * 2, predictor.draw_masks()) for _ in range(2))
    assert first[0] == pytest.approx(first[1]) and first[0] != pytest.approx(second[0])


@pytest.mark.parametrize(("method", "limbs"), [("shared", {3}), ("random", {3, 4, 5, 6})])
def test_a_random_search_draws_larger_bodies_too(method, limbs):
    space, rng = BUILT_IN["walker"](SearchConfig(method)), np.random.default_rng(SEED)
    assert {Limb.from_json(space.sample(rng)).size - 1 for _ in range(40)} == limbs
