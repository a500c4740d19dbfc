"""The generalist, untouched, on generated bodies whose topologies it never trained on.

The unseen bodies are the first from seed 1000 on whose trees of joints differ from those of all its
training bodies, and from one another. So they depend on no result.
"""

from itertools import count, islice
from statistics import fmean

import record
import ship

import gnnpolicy
from gnnpolicy.robots.loading import expand

UNSEEN, TRAINED = {"planar": 15, "legged": 5}, {"planar": 45, "legged": 15}
EPISODES = 3


def tree(name):
    """Return a body's tree of joints, in a form that the order of siblings does not change."""
    nodes = gnnpolicy.load_body(name).nodes

    def below(parent):
        return tuple(sorted(below(i) for i, node in enumerate(nodes) if node.parent == parent))

    return below(0)


def size(name):
    return len(gnnpolicy.load_body(name).nodes)


def unseen(family, known):
    for name in (f"{family}-{seed}" for seed in count(1000)):
        if (shape := tree(name)) not in known:
            known.add(shape)
            yield name


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("policy", nargs="?", default="generalist")
    flags = parser.parse_args(words)
    known = set(map(tree, expand("planar-0" if flags.quick else ship.RECIPES["generalist"][0])))
    groups = {}
    for family in UNSEEN:
        new, old = (1, 1) if flags.quick else (UNSEEN[family], TRAINED[family])
        groups[f"{family}, unseen"] = list(islice(unseen(family, known), new))
        groups[f"{family}, trained"] = [f"{family}-{seed}" for seed in range(old)]
    policy = gnnpolicy.load_run(flags.policy).policy
    for key in record.missing(flags, "unseen", groups):
        returns = {name: record.score(flags, policy, name, EPISODES) for name in groups[key]}
        record.save(flags, "unseen", {key: {"returns": returns}})
    results, rows = record.load(flags, "unseen"), []
    for label, families in [*((family, [family]) for family in UNSEEN), ("all", UNSEEN)]:
        old, new = (
            fmean(x for f in families for x in results[f"{f}, {side}"]["returns"].values())
            for side in ("trained", "unseen")
        )
        rows.append([label, f"{old:.0f}", f"{new:.0f}", f"{new / old:.0%}"])
    # New topologies are the larger ones, and more legs make a body easier to keep upright.
    new, old = [], []
    for family in UNSEEN:
        others, known = (results[f"{family}, {side}"]["returns"] for side in ("unseen", "trained"))
        smallest = min(map(size, others))
        new += others.values()
        old += [value for name, value in known.items() if size(name) >= smallest]
    if old:
        share = f"{fmean(new) / fmean(old):.0%}"
        rows.append([f"the {len(old)} as large", f"{fmean(old):.0f}", f"{fmean(new):.0f}", share])
    record.print_table(["bodies", "trained on", "unseen", "share"], rows)


if __name__ == "__main__":
    main()
