"""Uses each dependency briefly, through gnnpolicy. `.ci/lowest` runs it in a scratch folder."""

import shutil
from pathlib import Path

import numpy as np
from stable_baselines3 import PPO
from torch_geometric.nn import GATv2Conv, SAGEConv, Sequential

import gnnpolicy
from gnnpolicy.cli.main import main
from gnnpolicy.sb3 import GraphPolicy
from gnnpolicy_runtime import simulation

PROJECT = Path(__file__).parents[1]
SMALL = {"learner.sims": 4, "learner.horizon": 8, "task.length": 10, "threads": 1}
SMALL_FLAGS = " ".join(f"--{key} {value}" for key, value in SMALL.items())
STUDY = """
bodies = ["snake-3"]
seeds = [0, 1]
steps = 1
learner = { sims = 4, horizon = 8 }
task.length = 10
[variants.ours]
"""
XACRO = """<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro"><link name="base"/>
<link name="arm"><collision><geometry><mesh filename="arm.dae"/></geometry></collision></link>
<joint name="elbow" type="revolute"><parent link="base"/><child link="arm"/>
<limit lower="-1" upper="1" effort="${2 * 5}" velocity="5"/></joint></robot>"""


def command(words):
    print("gnnpolicy", words, flush=True)
    assert main(words.split()) == 0, words


def walk_and_export():
    start = f"robot.urdf --init locomotion {SMALL_FLAGS}"
    command(f"train {start} --steps 64 --task.terrain.kind mixed --tensorboard --out walk")
    command("eval walk --episodes 1")
    command("export walk --out walk.onnx")
    command("export walk --out walk.c")
    command("export centipede --out centipede.onnx")
    for file in ("walk.onnx", "centipede.onnx"):
        simulation.main([file])


def search():
    Path("one.toml").write_text('[search.design]\nvary = ["*thigh.length"]\nalike = true\n')
    start = f"robot.urdf --init locomotion {SMALL_FLAGS} --search.population 4"
    command(f"evolve {start} --config one.toml --steps 12000 --task.length 200 --out design")
    command(f"evolve walker --steps 200 --search.population 2 {SMALL_FLAGS} --out walker")


def show():
    command("inspect robot.urdf --plot robot.png")
    command("report walk design walker --episodes 1 --out report.html")
    command("render walk --seconds 0.2 --out walk.mp4")
    command("play walk --seconds 0.5 --port 0")
    Path("study.toml").write_text(STUDY)
    command("compare study.toml")


def read_other_formats():
    import trimesh

    Path("arm.dae").write_bytes(trimesh.creation.box([0.1, 0.1, 0.4]).export(file_type="dae"))
    Path("arm.urdf.xacro").write_text(XACRO)
    assert gnnpolicy.load_body("arm.urdf.xacro").model.nmesh == 1


def train_other_networks():
    def sequence(width):
        attention = GATv2Conv(width, width), "x, edge_index -> x"
        lstm = SAGEConv(width, width, aggr="lstm"), "x, edge_index -> x"
        return Sequential("x, edge_index", [attention, lstm])

    gnnpolicy.train("snake-3", steps=1, workers=2, config=SMALL, layer=lambda w: sequence(w))
    command("train CartPole-v1 --steps 1 --threads 1")
    command("train openspiel:kuhn_poker --steps 1 --threads 1")
    env = gnnpolicy.make_env("snake-3")
    model = PPO(GraphPolicy, env, n_steps=16, batch_size=16, policy_kwargs={"graph": env.graph})
    assert np.isfinite(model.learn(32).predict(env.reset()[0])[0]).all()


if __name__ == "__main__":
    shutil.copy(PROJECT / "assets" / "robots" / "demo.urdf", "robot.urdf")
    for part in (walk_and_export, search, show, read_other_formats, train_other_networks):
        part()
