"""Mutations of a tree of limbs. Each returns a new tree, or the old one if the rules forbid it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from numpy.random import Generator

from gnnpolicy.evolution.spaces.genome import Limb

T = TypeVar("T")
Bounds = Mapping[str, tuple[float, float]]
_CHANCE_PER_GENE = 0.25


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
    gone = pick(list(tree.walk())[1:], rng)
    left = tree.mapped(
        lambda limb: replace(limb, children=tuple(c for c in limb.children if c.id != gone.id))
    )
    return left if left.children else tree


def perturb(tree: Limb, rules: Rules, rng: Generator, step: float) -> Limb:
    """Move some genes, by Gaussian steps of that share of their range."""

    def moved(limb: Limb) -> Limb:
        return replace(limb, genes=nudged(limb.genes, rules.genes, rng, step))

    return tree.mapped(moved)


def nudged(genes: Mapping[str, float], bounds: Bounds, rng: Generator, step: float) -> dict:
    """Return genes of which some have moved within their bounds."""
    moved = dict(genes)
    for name, value in genes.items():
        if rng.random() < _CHANCE_PER_GENE:
            low, high = bounds[name]
            moved[name] = min(max(value + step * (high - low) * rng.normal(), low), high)
    return moved


def cross(tree: Limb, others: Sequence[Limb], rng: Generator) -> Limb:
    """Take each gene from one of the trees that have inherited the same limb."""
    relatives = [{limb.id: limb for limb in other.walk()} for other in others]

    def mixed(limb: Limb) -> Limb:
        same = [limbs[limb.id] for limbs in relatives if limb.id in limbs] or [limb]
        return replace(limb, genes={name: pick(same, rng).genes[name] for name in limb.genes})

    return tree.mapped(mixed)


def _graft(tree: Limb, branch: Limb, rules: Rules, rng: Generator) -> Limb:
    taken = {limb.id for limb in tree.walk()}

    def renamed(limb: Limb) -> Limb:
        # Random, so that unrelated bodies share no limb, and none inherits a dead limb's weights.
        while (number := int(rng.integers(10**9))) in taken:
            pass
        taken.add(number)
        return replace(limb, id=number)

    branch = branch.mapped(renamed)

    def grown_on(host: Limb) -> Limb:
        new = replace(branch, paired=rules.symmetric and not host.id)
        return tree.mapped(
            lambda limb: (
                replace(limb, children=(*limb.children, new)) if limb.id == host.id else limb
            )
        )

    return pick([*filter(rules.allow, map(grown_on, tree.walk()))] or [tree], rng)
