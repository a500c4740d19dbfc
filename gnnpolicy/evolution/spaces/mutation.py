"""Mutations of a tree of limbs. Each returns a new tree, or the old one if the rules forbid it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from numpy.random import Generator

from gnnpolicy.evolution.spaces.genome import Limb

T = TypeVar("T")
Bounds = Mapping[str, tuple[float, float]]
_CHANCE_PER_GENE, _CHANCE_PER_SIZE = 0.25, 0.5


@dataclass(frozen=True)
class Rules:
    """Which trees a space holds. A pair counts as two."""

    genes: Bounds
    on_torso: int
    """The most limbs on the torso, as `on_limb` is on any other part."""
    on_limb: int
    first: int
    """The limbs of a random body."""
    at_ends: Sequence[str] = field(default_factory=tuple)
    """Genes that are at one of their bounds in a new limb."""
    limbs: int = 9
    symmetric: bool = False
    onward: Sequence[str] = field(default_factory=tuple)
    """Genes that are at their upper bound in a limb that is put on another limb."""
    sizes: Sequence[str] = field(default_factory=tuple)
    """Genes that can also move in all limbs at once."""

    def allow(self, tree: Limb) -> bool:
        """Whether a tree's shape is allowed."""
        return 0 < tree.size - 1 <= self.limbs and all(
            sum(1 + child.paired for child in limb.children)
            <= (self.on_limb if limb.id else self.on_torso)
            for limb in tree.walk()
        )


def pick(items: Sequence[T], rng: Generator) -> T:
    """Return one item at random."""
    return items[int(rng.integers(len(items)))]


def sample(rules: Rules, rng: Generator) -> Limb:
    """Return a random tree."""
    tree = Limb()
    for _ in range(rules.first):
        tree = add_limb(tree, rules, rng) if tree.size <= rules.first else tree
    return tree


def add_limb(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Add a random limb."""
    genes = {
        name: pick(ends, rng) if name in rules.at_ends else rng.uniform(*ends)
        for name, ends in rules.genes.items()
    }
    return _graft(tree, Limb(genes=genes), rules, rng)


def copy_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Add a copy of a limb, with all that hangs from it."""
    return _graft(tree, pick(list(tree.walk())[1:], rng), rules, rng)


def delete_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Remove a limb, with all that hangs from it."""
    return _without(tree, pick(list(tree.walk())[1:], rng))


def delete_tip(tree: Limb, rng: Generator) -> Limb:
    """Remove a limb from which nothing hangs."""
    return _without(tree, pick([limb for limb in tree.walk() if not limb.children], rng))


def move_subtree(tree: Limb, rules: Rules, rng: Generator) -> Limb:
    """Move a limb to the torso's other end. Small steps would have to pass through worse bodies."""
    if not rules.at_ends:
        return tree
    limb = pick(tree.children, rng)
    across = {name: sum(rules.genes[name]) - limb.genes[name] for name in rules.at_ends}
    moved = _renamed(replace(limb, genes={**limb.genes, **across}), tree, rng)
    return replace(tree, children=tuple(moved if c is limb else c for c in tree.children))


def perturb(tree: Limb, rules: Rules, rng: Generator, step: float) -> Limb:
    """Move some genes, by Gaussian steps of that share of their range."""

    def moved(limb: Limb) -> Limb:
        return replace(limb, genes=nudged(limb.genes, rules.genes, rng, step))

    return tree.mapped(moved)


def resize(tree: Limb, rules: Rules, rng: Generator, step: float) -> Limb:
    """Move some sizes by the same step in every limb. One limb's is lost in a trial's noise."""
    draws = {name: (rng.random(), step * rng.normal()) for name in rules.sizes}

    def moved(limb: Limb) -> Limb:
        genes = dict(limb.genes)
        for name, (luck, by) in draws.items() if limb.id else ():
            if luck < _CHANCE_PER_SIZE * _freedom(genes[name], rules.genes[name]):
                genes[name] = _stepped(genes[name], rules.genes[name], by)
        return replace(limb, genes=genes)

    return tree.mapped(moved)


def nudged(genes: Mapping[str, float], bounds: Bounds, rng: Generator, step: float) -> dict:
    """Return genes of which some have moved within their bounds."""
    moved = dict(genes)
    for name, value in genes.items():
        if rng.random() < _CHANCE_PER_GENE * _freedom(value, bounds[name]):
            moved[name] = _stepped(value, bounds[name], step * rng.normal())
    return moved


def cross(tree: Limb, others: Sequence[Limb], rng: Generator) -> Limb:
    """Take each gene from one of the trees that have inherited the same limb."""
    relatives = [{limb.id: limb for limb in other.walk()} for other in others]

    def mixed(limb: Limb) -> Limb:
        same = [limbs[limb.id] for limbs in relatives if limb.id in limbs] or [limb]
        return replace(limb, genes={name: pick(same, rng).genes[name] for name in limb.genes})

    return tree.mapped(mixed)


def _without(tree: Limb, gone: Limb) -> Limb:
    left = tree.mapped(
        lambda limb: replace(limb, children=tuple(c for c in limb.children if c.id != gone.id))
    )
    return left if left.children else tree


def _freedom(value: float, bounds: tuple[float, float]) -> float:
    """A gene at a bound moves less often. It can only move inward, and would drift off its best."""
    return 1 / 3 if value in bounds else 1.0


def _stepped(value: float, bounds: tuple[float, float], share: float) -> float:
    low, high = bounds
    return min(max(value + share * (high - low), low), high)


def _renamed(branch: Limb, tree: Limb, rng: Generator) -> Limb:
    taken = {limb.id for limb in tree.walk()}

    def renamed(limb: Limb) -> Limb:
        # Random, so that unrelated bodies share no limb, and none inherits a dead limb's weights.
        while (number := int(rng.integers(10**9))) in taken:
            pass
        taken.add(number)
        return replace(limb, id=number)

    return branch.mapped(renamed)


def _graft(tree: Limb, branch: Limb, rules: Rules, rng: Generator) -> Limb:
    branch = _renamed(branch, tree, rng)

    def grown_on(host: Limb) -> Limb:
        onward = {name: rules.genes[name][1] for name in rules.onward if host.id}
        genes = {**branch.genes, **onward}
        new = replace(branch, genes=genes, paired=rules.symmetric and not host.id)
        return tree.mapped(
            lambda limb: (
                replace(limb, children=(*limb.children, new)) if limb.id == host.id else limb
            )
        )

    return pick([*filter(rules.allow, map(grown_on, tree.walk()))] or [tree], rng)
