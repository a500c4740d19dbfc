"""Whole runs on several processes: local workers, and torchrun."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import tomli_w
from support import QUICK, same_weights, unclocked

import gnnpolicy
from gnnpolicy import Error, load_run, train
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.training.parallel.workers import worker_count

JOB = {"bodies": ["snake-3", "snake-4"], "config": QUICK | {"task.random.mass": 0.2}}
# Kept in the environment, since a worker may import this file anew.
TEST_PROCESS = int(os.environ.setdefault("TEST_PROCESS", str(os.getpid())))


@pytest.fixture(autouse=True)
def no_orphans():
    yield
    assert not psutil.Process().children()


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    return train(steps=600, workers=2, out=tmp_path_factory.mktemp("two") / "run", **JOB)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_run_whose_worker_is_stopped_resumes_exactly_and_with_fewer_workers(two_workers):
    assert [row["steps"] for row in two_workers.metrics] == list(range(128, 641, 64))
    # Of 8 simulations of 80 steps, half spend their first 13 on an episode that is cut short.
    assert sum(row["episodes"] for row in two_workers.metrics) == 4 * (80 // 25 + 67 // 25)

    def stop_the_worker(*_):
        psutil.Process().children()[0].send_signal(signal.SIGTERM)

    with pytest.raises(Error, match="told to stop"):
        train(steps=600, workers=2, out="run", callback=stop_the_worker, **JOB)
    assert load_run("run").metrics
    resumed = train(out="run", resume=True)
    assert same_weights(resumed, two_workers)
    assert unclocked(resumed.metrics) == unclocked(two_workers.metrics)
    alone = train(steps=700, workers=1, out="run", resume=True)
    assert alone.metrics[:-1] == resumed.metrics and alone.metrics[-1]["steps"] == 704


def test_two_torchrun_nodes_with_no_disk_in_common_train_as_two_workers_do(two_workers):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    nodes = []
    for node in "01":
        Path(node).mkdir()
        Path(node, "quick.toml").write_text(tomli_w.dumps(JOB["config"]))
        launch = f"--nnodes 2 --node-rank {node} --master-addr 127.0.0.1 --master-port {port}"
        job = "train snake-3 snake-4 --steps 600 --config quick.toml --out run --json"
        command = [sys.executable, *f"-m torch.distributed.run {launch} -m gnnpolicy {job}".split()]
        loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        nodes.append(subprocess.Popen(command, cwd=node, env=loopback, stdout=subprocess.PIPE))
    try:
        first, second = (node.communicate(timeout=180)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.wait() for node in nodes] == [0, 0]
    assert json.loads(first)["steps"] == 640 and not second and not Path("1/run").exists()
    assert same_weights(load_run("0/run"), two_workers)


def test_a_killed_worker_ends_the_run_at_once_and_the_checkpoint_stands():
    killed_at = []

    def kill(run, _):
        if len(run.metrics) == 3:
            psutil.Process().children()[0].kill()
            killed_at.append(time.monotonic())

    with pytest.raises(Error, match=r"Worker 1 died of SIGKILL.*--resume"):
        train(steps=1e9, workers=2, out="run", checkpoint_seconds=0, callback=kill, **JOB)
    assert time.monotonic() - killed_at[0] < 5
    assert len(load_run("run").metrics) == 2
    assert train(steps=400, workers=1, out="run", resume=True).metrics[-1]["steps"] >= 400


def test_a_worker_killed_as_it_starts_is_an_error_too():
    def kill():
        wait_until(psutil.Process().children)
        psutil.Process().children()[0].kill()

    threading.Thread(target=kill).start()
    with pytest.raises(Error, match="Worker 1 died of SIGKILL"):
        train(workers=2, **JOB)


class FailsInAWorker(gnnpolicy.Task):
    def reward(self, state):
        print("a user's print")
        if os.getpid() != TEST_PROCESS and state.steps.max() > 20:
            raise ValueError("only over here")
        return state.velocity[:, 0]


def test_a_users_task_reaches_the_workers_and_their_errors_come_back():
    with pytest.raises(Error, match=r"(?s)Worker 1 failed.*in reward.*only over here"):
        train(task=FailsInAWorker, steps=600, workers=2, **JOB)


def test_a_task_that_cannot_be_sent_trains_alone_unless_workers_were_asked_for():
    class Locked(FailsInAWorker):
        lock = threading.Lock()

    with pytest.raises(Error, match=r"cannot be sent.*--workers 1"):
        train("snake-3", task=Locked, workers=2)
    config = QUICK | {"learner.sims": 32, "learner.horizon": 1, "learner.minibatch": 64}
    assert train(
        "snake-3", task=Locked, threads=2, config=config, callback=lambda *_: False
    ).metrics


def test_a_script_needs_no_main_guard_and_after_kill_9_its_workers_die_and_its_run_resumes():
    Path("script.py").write_text(
        f"import gnnpolicy; gnnpolicy.train(workers=2, out='a', checkpoint_seconds=0, **{JOB!r})"
    )
    metrics = Path("a/metrics.jsonl")
    with subprocess.Popen([sys.executable, "script.py"]) as script:
        try:
            wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") > 1)
            [worker] = psutil.Process(script.pid).children()
            assert {link.laddr.ip for link in worker.net_connections()} == {"127.0.0.1"}
            with pytest.raises(Error, match="Another process is training"):
                train(out="a", resume=True)
        finally:
            script.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 5)
    saved = load_run("a").metrics
    resumed = train(steps=saved[-1]["steps"] + 1, workers=1, out="a", resume=True)
    assert resumed.metrics[:-1] == saved


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"threads": 1}, 1),
        ({"threads": 2}, 2),
        ({"threads": 2, "learner.minibatch": 512}, 1),
        ({"threads": 2, "steps": 5000}, 1),
        ({"threads": 2, "device": "cuda"}, 1),
        ({"threads": 16, "device": "cuda", "learner.sims": 4096}, 4),
        ({"threads": 6, "learner.sims": 128, "learner.minibatch": 4096}, 3),
        ({"threads": 1, "workers": 3, "steps": 5}, 3),
    ],
)
def test_without_the_flag_the_cores_and_the_job_decide(given, expected):
    assert worker_count(settings.apply(Config(), given)) == expected
