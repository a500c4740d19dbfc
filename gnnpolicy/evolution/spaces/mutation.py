"""Mutations of a tree of limbs. Each returns a new tree, or the old one if the rules forbid it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from numpy.random import Generator

from gnnpolicy.evolution.spaces.genome import Limb

T = TypeVar("T")
Bounds = Mapping[str, tuple[float, float]]
_CHANCE_PER_GENE = 0.25
_CHANCE_PER_SIZE = 0.5
_CHANCE_FACTOR_AT_BOUND = 1 / 3
"""A gene at a bound moves less often. It can only move inward, and would drift off its best."""
_LIMB_IDS = 10**9


@dataclass(frozen=True)
class Rules:
    """Which trees a space holds. A pair counts as two."""

    genes: Bounds
    max_on_torso: int
    max_on_limb: int
    """The most limbs that hang directly from the torso, and from any other part."""
    initial_limbs: int
    """Of a random body."""
    max_limbs: int = 9
    symmetric: bool = False
    endpoint_genes: Sequence[str] = ()
    """Genes that are at one of their bounds in a new limb."""
    extending_genes: Sequence[str] = ()
    """Genes that are at their upper bound in a limb that is put on another limb."""
    size_genes: Sequence[str] = ()
    """Genes that can also move in all limbs at once."""

    def allow(self, tree: Limb) -> bool:
        """Whether a tree's shape is allowed."""
        for limb in tree.walk():
            max_children = self.max_on_torso if limb.is_torso else self.max_on_limb
            if sum(child.copies for child in limb.children) > max_children:
                return False
        limb_count = tree.size - 1
        return 0 < limb_count <= self.max_limbs


def pick(items: Sequence[T], rng: Generator) -> T:
    """Return one item at random."""
    return items[int(rng.integers(len(items)))]


def sample(rules: Rules, rng: Generator) -> Limb:
    """Return a random tree."""
    tree = Limb()
    for _ in range(rules.initial_limbs):
        if tree.size <= rules.initial_limbs:  # a pair adds two limbs at once
            tree = add_limb(tree, rules, rng)
    return tree


def add_limb(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Add a random limb."""
    genes = {
        name: pick(bounds, rng) if name in rules.endpoint_genes else rng.uniform(*bounds)
        for name, bounds in rules.genes.items()
    }
    return _graft(tree, Limb(genes=genes), rules, rng)


def copy_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Add a copy of a limb, with all that hangs from it."""
    return _graft(tree, pick(tree.descendants(), rng), rules, rng)


def delete_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Remove a limb, with all that hangs from it."""
    return _without(tree, pick(tree.descendants(), rng))


def delete_tip(tree: Limb, rng: Generator) -> Limb:
    """Remove a limb from which nothing hangs."""
    return _without(tree, pick([limb for limb in tree.walk() if not limb.children], rng))


def move_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Move a limb to the torso's other end. Small steps would have to pass through worse bodies."""
    if not rules.endpoint_genes:
        return tree
    limb = pick(tree.children, rng)
    across = {name: sum(rules.genes[name]) - limb.genes[name] for name in rules.endpoint_genes}
    moved = _with_new_ids(replace(limb, genes={**limb.genes, **across}), tree, rng)
    children = tuple(moved if child is limb else child for child in tree.children)
    return replace(tree, children=children)


def perturb(tree: Limb, rules: Rules, rng: Generator, step: float) -> Limb:
    """Move some genes, by Gaussian steps of that share of their range."""

    def moved(limb: Limb) -> Limb:
        return replace(limb, genes=nudged(limb.genes, rules.genes, rng, step))

    return tree.mapped(moved)


def resize(tree: Limb, rules: Rules, rng: Generator, step: float) -> Limb:
    """Move some sizes by one step in every limb. A single limb's is lost in a trial's noise."""
    draws = {name: (rng.random(), step * rng.normal()) for name in rules.size_genes}

    def moved(limb: Limb) -> Limb:
        if limb.is_torso:
            return limb
        genes = dict(limb.genes)
        for name, (uniform_draw, share) in draws.items():
            if uniform_draw < _CHANCE_PER_SIZE * _chance_factor(genes[name], rules.genes[name]):
                genes[name] = _stepped(genes[name], rules.genes[name], share)
        return replace(limb, genes=genes)

    return tree.mapped(moved)


def nudged(
    genes: Mapping[str, float], bounds: Bounds, rng: Generator, step: float
) -> dict[str, float]:
    """Return genes of which some have moved within their bounds."""
    moved = dict(genes)
    for name, value in genes.items():
        if rng.random() < _CHANCE_PER_GENE * _chance_factor(value, bounds[name]):
            moved[name] = _stepped(value, bounds[name], step * rng.normal())
    return moved


def cross(tree: Limb, others: Sequence[Limb], rng: Generator) -> Limb:
    """Take each gene from one of the trees that have inherited the homologues limb."""
    relatives = [{limb.id: limb for limb in other.walk()} for other in others]

    def mixed(limb: Limb) -> Limb:
        homologues = [limbs[limb.id] for limbs in relatives if limb.id in limbs] or [limb]
        return replace(limb, genes={name: pick(homologues, rng).genes[name] for name in limb.genes})

    return tree.mapped(mixed)


def _without(tree: Limb, removed: Limb) -> Limb:
    def pruned(limb: Limb) -> Limb:
        children = tuple(child for child in limb.children if child.id != removed.id)
        return replace(limb, children=children)

    smaller_tree = tree.mapped(pruned)
    return smaller_tree if smaller_tree.children else tree


def _chance_factor(value: float, bounds: tuple[float, float]) -> float:
    return _CHANCE_FACTOR_AT_BOUND if value in bounds else 1.0


def _stepped(value: float, bounds: tuple[float, float], share: float) -> float:
    low, high = bounds
    return min(max(value + share * (high - low), low), high)


def _with_new_ids(branch: Limb, tree: Limb, rng: Generator) -> Limb:
    taken = {limb.id for limb in tree.walk()}

    def renamed(limb: Limb) -> Limb:
        # Random, so that unrelated bodies share no limb, and none inherits a dead limb's weights.
        while (number := int(rng.integers(_LIMB_IDS))) in taken:
            pass
        taken.add(number)
        return replace(limb, id=number)

    return branch.mapped(renamed)


def _graft(tree: Limb, branch: Limb, rules: Rules, rng: Generator) -> Limb:
    """Hang a branch from a random limb, among those where the rules allow it."""
    branch = _with_new_ids(branch, tree, rng)
    grown_trees = [_grown_on(tree, host, branch, rules) for host in tree.walk()]
    allowed = [grown for grown in grown_trees if rules.allow(grown)]
    return pick(allowed or [tree], rng)


def _grown_on(tree: Limb, host: Limb, branch: Limb, rules: Rules) -> Limb:
    genes = dict(branch.genes)
    if not host.is_torso:
        for name in rules.extending_genes:
            _, genes[name] = rules.genes[name]
    branch = replace(branch, genes=genes, paired=rules.symmetric and host.is_torso)

    def extended(limb: Limb) -> Limb:
        return replace(limb, children=(*limb.children, branch)) if limb.id == host.id else limb

    return tree.mapped(extended)
