"""Time the networks on one core, beside an MLP's, and measure training's memory and `--help`."""

import resource
import subprocess
import sys
import tempfile
from statistics import median

import record
import torch
from record import forward_and_backward, seconds

import gnnpolicy
from gnnpolicy.config.schema import LearnerConfig, NetworkConfig
from gnnpolicy.envs.joint_graph.features import FEATURES, join
from gnnpolicy.models.spec import spec_of
from gnnpolicy.policies.networks import make_networks

COMMAND = [sys.executable, "-m", "gnnpolicy"]


def main(words=None):
    flags = record.parser(__doc__).parse_args(words)
    torch.set_num_threads(1)
    body, samples = gnnpolicy.load_body("centipede-6"), LearnerConfig().minibatch
    inputs = join([body]), torch.randn(len(body.nodes), samples, len(FEATURES))
    networks = {k: make_networks(NetworkConfig(kind=k), spec_of(body), 0) for k in ("graph", "mlp")}
    times = {kind: [] for kind in networks}
    for _ in range(2 if flags.quick else 200):  # in turn, so that both meet the same machine
        for kind, pair in networks.items():
            times[kind].append(seconds(forward_and_backward, *pair, *inputs))
    entry = {f"{kind}, us per sample": 1e6 * median(times[kind]) / samples for kind in times}

    quiet = {"check": True, "capture_output": True}
    helps = [seconds(subprocess.run, [*COMMAND, "--help"], **quiet) for _ in range(5)]
    entry["--help, s"] = median(helps)
    with tempfile.TemporaryDirectory() as folder:
        steps = "1" if flags.quick else "3e4"
        subprocess.run(
            [*COMMAND, "train", "centipede-6", "--steps", steps, "--out", folder], **quiet
        )
    entry["training's peak memory, MB"] = (
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
    )
    record.save(flags, "cost", {"centipede-6": entry})
    record.print_table(
        ["measure", "value"], [[key, f"{value:.3g}"] for key, value in entry.items()]
    )


if __name__ == "__main__":
    main()
