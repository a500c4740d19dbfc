"""Train the policies that come with the package, and copy them into it without their ballast.

`locomotion` takes 235M steps, so give it a GPU and many cores. With `--start`, existing weights
are trained on, in batches that suit a few cores. Every stage resumes.
"""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import record
import torch

import gnnpolicy
from gnnpolicy.policies.limbs.slots import SLOT_WIDTHS
from gnnpolicy.policies.limbs.terms import ACTOR_TERMS, column_names
from gnnpolicy.rl.optim import Optimizer
from gnnpolicy.runs import run as stored
from gnnpolicy.runs.checkpoint import decode, encode

# Each simulation draws a sibling of its robot's plan. The plain quadruped is there three times, as
# the commonest robot, and the biped on wheels four times, as the one with the most to learn.
GENERATED_ROBOTS = ["robot-0..12", "robot-24", "wheeled-0..1", "wheeled-3", "wheeled-5"]
GENERATED_ROBOTS += ["wheeled-7", "awkward-0..3", "linked-0..2"]
LIMBS = {"network.kind": "limbs", "task.random.siblings": 0.05, "learner.keep_start": False}
LIMBS |= {"learner.kl_halving": 0, "learner.averaging": 20}
LARGE_BATCHES = {"learner.sims": 6144, "learner.minibatch": 18432, "learner.epochs": 3}
LARGE_BATCHES |= {"learner.lr": 1e-3}
SMALL_BATCHES = {"learner.sims": 2080, "learner.minibatch": 8320, "learner.epochs": 2}
SMALL_BATCHES |= {"learner.lr": 2.5e-4, "task.random.first_level": 0.6}
# Steps, KL target and entropy weight. The last stage's small updates take out the noise that large
# ones leave in the weights.
STAGES_FROM_NOTHING = [(82e6, 0.035, 0.005), (109e6, 0.03, 0.004), (44e6, 0.008, 0.001)]
FURTHER_STAGES = [(16e6, 0.025, 0.003), (10e6, 0.012, 0.002), (4e6, 0.004, 0.001)]
WHEELED_ROBOTS = ["wheeled-0..1", "wheeled-3", "wheeled-5"]
WHEEL_STAGE = {"learner.teacher_steps": 3e5, "learner.lr": 0.01, "learner.kl_target": 0.02}
WHEEL_STAGE |= {"learner.sims": 512, "learner.minibatch": 1536, "task.random.first_level": 0.6}
WHEEL_INPUTS = slice(column_names(ACTOR_TERMS).index("last_wheel_action_0"), None)
WHEEL_SLOT = SLOT_WIDTHS[0]
KEPT_BODIES = 4
KEPT_METRICS = 100


def train_centipede(flags):
    return record.train(flags, "centipede", flags.bodies or "centipede-6", flags.seeds[0], 1e6)


def train_locomotion(flags):
    bodies = flags.bodies or GENERATED_ROBOTS
    seed = flags.seeds[0]
    run = flags.start
    name = "further" if run else "locomotion"
    stages = FURTHER_STAGES if run else STAGES_FROM_NOTHING
    batches = SMALL_BATCHES if run else LARGE_BATCHES
    for stage, (steps, kl_target, entropy_weight) in enumerate(stages, 1):
        config = LIMBS | batches | {"device": flags.device}
        config |= {"learner.kl_target": kl_target, "learner.entropy_weight": entropy_weight}
        run = record.train(flags, f"{name}-stage{stage}", bodies, seed, steps, config, init=run)
    if flags.start:
        final = teach_wheels(flags, blended(flags, run), run)
        run.policy.actor.load_state_dict(final.policy.actor.state_dict())
    return run


def wheel_weights(actor):
    """Return a mask of each tensor: the weights that change nothing for a robot without wheels."""
    masks = {
        name: torch.zeros_like(weight, dtype=bool) for name, weight in actor.named_parameters()
    }
    masks["encoder.weight"][:, WHEEL_INPUTS] = True
    masks["output.weight"][WHEEL_SLOT] = True
    masks["output.bias"][WHEEL_SLOT] = True
    return masks


def blended(flags, run):
    """Return the mean of the first weights and the trained ones, with the latter's for wheels.

    A few cores' batches are noisy, and wear away some of what large ones had learned. The mean
    keeps most of that, and most of what is new.
    """
    folder = flags.runs / f"{run.path.name}-blended"
    if not folder.exists():
        policy = gnnpolicy.load_run(run.path).policy
        start = gnnpolicy.load_run(flags.start).policy.actor.state_dict()
        masks = wheel_weights(policy.actor)
        for name, weight in policy.actor.named_parameters():
            weight.data = weight.data.where(masks[name], (weight.data + start[name]) / 2)
        policy.save(folder)
    return folder


def teach_wheels(flags, start, teacher):
    """Train only the wheels' weights, since the blend has lost some balance on two wheels."""
    masks = wheel_weights(teacher.policy.actor).values()
    is_held = ~torch.cat([mask.flatten() for mask in masks])
    step = Optimizer.step

    def masked_step(optimizer, gradient, *arguments):
        actor_weights = optimizer.weights[: len(is_held)]
        held = actor_weights[is_held]
        gradient[: len(is_held)][is_held] = 0.0
        is_finite = step(optimizer, gradient, *arguments)
        actor_weights[is_held] = held
        return is_finite

    config = LIMBS | WHEEL_STAGE | {"device": flags.device}
    bodies = flags.bodies or WHEELED_ROBOTS
    with patch.object(Optimizer, "step", masked_step):
        keywords = {"init": start, "teacher": teacher.path, "workers": 1}
        return record.train(flags, "wheels", bodies, flags.seeds[0], 1.5e6, config, **keywords)


RECIPES = {"locomotion": train_locomotion, "centipede": train_centipede}


def slim(run, folder):
    """Copy a run with its networks, its first bodies and a sample of its metrics."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / stored.BODIES).mkdir(parents=True)
    shutil.copy(run.path / stored.CONFIG, folder)
    manifest = json.loads((run.path / stored.MANIFEST).read_text())
    del manifest["bodies"][KEPT_BODIES:]
    manifest["init"] = None
    for body in manifest["bodies"]:
        shutil.copy(run.path / stored.BODIES / body["file"], folder / stored.BODIES)
    (folder / stored.MANIFEST).write_text(json.dumps(manifest, indent=1))
    rows = run.metrics[:: -max(1, len(run.metrics) // KEPT_METRICS)][::-1]
    totals = [{key: value for key, value in row.items() if "/" not in key} for row in rows]
    (folder / stored.METRICS).write_text("".join(json.dumps(row) + "\n" for row in totals))
    state = decode((run.path / stored.CHECKPOINT).read_bytes())
    kept = {key: state[key] for key in ("steps", "seconds", "critic", "inputs")}
    kept["best_checkpoint"] = None
    kept["actor"] = run.policy.actor.state_dict()
    (folder / stored.CHECKPOINT).write_bytes(encode(kept | {"updates": len(rows)}))


def main(words=None):
    parser = record.parser(__doc__, seeds=[0])
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--into", type=Path, default=stored.SHIPPED)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--start", help="a run, or `locomotion`, whose weights are trained on")
    flags = parser.parse_args(words)
    flags.bodies = "robot-0" if flags.quick else None
    for name in flags.names:
        run = RECIPES[name](flags)
        slim(run, flags.into / name)
        size = sum(file.stat().st_size for file in (flags.into / name).rglob("*.*"))
        record.save(flags, "ship", {name: record.cost(run) | {"bytes": size}})


if __name__ == "__main__":
    main()
