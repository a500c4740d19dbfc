"""What a zero action scores on each of some bodies: the floor under a benchmark's returns."""

from pathlib import Path
from statistics import fmean

import numpy as np
import record

import gnnpolicy
from gnnpolicy.robots.loading import expand


def episode(env, seed):
    """Return the return, the length, and whether it fell."""
    env.reset(seed=seed)
    rewards, fell, cut = [], False, False
    while not (fell or cut):
        _, reward, fell, cut, _ = env.step(np.zeros(env.action_space.shape))
        rewards.append(reward)
    return sum(rewards), len(rewards), fell


def main(words=None):
    parser = record.parser(__doc__)
    parser.add_argument("bodies", nargs="+")
    flags = parser.parse_args(words)
    entries = {}
    for body in expand(flags.bodies):
        env = gnnpolicy.make_env(body, config={"task.length": 5} if flags.quick else None)
        returns, lengths, falls = zip(*(episode(env, seed) for seed in flags.seeds), strict=True)
        entry = {"return": fmean(returns), "length": fmean(lengths), "fell": int(sum(falls))}
        entries[Path(body).name] = entry
    record.save(flags, "idle", entries)
    rows = [[x, f"{e['return']:.0f}", f"{e['length']:.0f}", e["fell"]] for x, e in entries.items()]
    record.print_table(["body", "return", "length", "falls"], rows)


if __name__ == "__main__":
    main()
