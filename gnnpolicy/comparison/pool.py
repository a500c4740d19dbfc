"""Work through jobs on several cores. Each process starts Python once, and takes job after job."""

import json
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from gnnpolicy.comparison.jobs import Job
from gnnpolicy.comparison.study import without_resume
from gnnpolicy.errors import Error
from gnnpolicy.processors import core_count
from gnnpolicy.training.parallel.workers import python_process
from gnnpolicy.training.signals import deferred_stop

Say = Callable[[str], None]
Ended = Callable[[Job, str], None]
"""Called with a job, and why it failed or else ""."""
# A worker writes lines of JSON, `[kind, text]`. These are the kinds.
_SAID = "said"
_ENDED = "ended"
_POLL_SECONDS = 0.1
log = logging.getLogger("gnnpolicy")


def jobs_at_once(asked: int | None, threads: int) -> int:
    """Return how many jobs of so many threads to run at once: by default, as the cores allow."""
    if sys.platform != "win32":
        return asked or max(1, core_count() // threads)
    # There `terminate` kills at once, so a process could not save its run when it is stopped.
    if asked and asked > 1:
        log.warning("On Windows, runs train one at a time. For --jobs %d, use WSL.", asked)
    return 1


def work_through(jobs: Sequence[Job], at_once: int, ended: Ended) -> None:
    """Run the jobs in order. One at a time, they run in this process."""
    if at_once == 1:
        for job in jobs:
            ended(job, _attempt(job, _logger_of(job)))
        return
    waiting = deque(jobs)
    processes = list[subprocess.Popen[bytes]]()
    with deferred_stop() as signals, ThreadPoolExecutor(at_once) as threads:
        lanes = [threads.submit(_lane, waiting, processes, signals, ended) for _ in jobs[:at_once]]
        try:
            while wait(lanes, timeout=_POLL_SECONDS).not_done:
                if signals:
                    for process in processes:
                        process.terminate()  # upon which it saves its run
        finally:
            waiting.clear()
            for process in processes:
                process.kill()
    for lane in lanes:
        lane.result()


def _logger_of(job: Job) -> Say:
    """Return a function that logs a text under the job's name."""
    # The record gets an attribute, by which `_warnings_to` knows to let it pass.
    return lambda text: log.info("%s: %s", job.name, text, extra={_SAID: True})


def _lane(
    waiting: deque[Job], processes: list[subprocess.Popen[bytes]], signals: list[int], ended: Ended
) -> None:
    """Feed jobs to one process, and replace it if it dies."""
    while waiting and not signals:
        with python_process(__name__) as process:
            processes.append(process)
            while process.returncode is None and not signals:
                try:
                    job = waiting.popleft()
                except IndexError:
                    return
                failure = _hand_over(job, process)
                if not (failure and signals):
                    ended(job, failure)


def _hand_over(job: Job, process: subprocess.Popen[bytes]) -> str:
    """Have a worker run a job, log what it says, and return why it failed or else ""."""
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(pickle.dumps(job))
    for line in process.stdout:
        if not line.startswith(b'["'):  # a module has printed as it was imported
            continue
        kind, text = json.loads(line)
        if kind == _ENDED:
            return text
        _logger_of(job)(text)
    status = process.wait()
    ending = f"exited with {status}"
    if status < 0:
        ending = f"died of {signal.Signals(-status).name}"
    return f"Its process {ending}. If memory ran out, lower --jobs."


def _attempt(job: Job, say: Say) -> str:
    """Run a job, and return why it failed: a message, or a traceback."""
    try:
        with _warnings_to(say):
            job.run(say)
    except Error as error:
        return without_resume(" ".join(str(error).splitlines()))
    except Exception:
        return traceback.format_exc()
    return ""


@contextmanager
def _warnings_to(say: Say) -> Iterator[None]:
    """Divert the library's warnings, and drop its notes, which the check has already shown."""

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            say(record.getMessage())
        return hasattr(record, _SAID)

    log.addFilter(passes)
    try:
        yield
    finally:
        log.removeFilter(passes)


def _serve() -> None:
    """Take jobs from stdin, and answer on stdout, for as long as the parent lives."""
    to_parent = os.fdopen(os.dup(1), "w")
    jobs = queue.SimpleQueue[Job]()
    os.dup2(2, 1)  # what a user's code prints must not get there

    def listen() -> None:
        # stdin closes when the parent dies. The worker then exits at once and without saving, so
        # that it holds no lock when the command is repeated.
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    def send(kind: str, text: str) -> None:
        print("\n" + json.dumps([kind, text]), file=to_parent, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        send(_ENDED, _attempt(jobs.get(), lambda text: send(_SAID, text)))


if __name__ == "__main__":
    try:
        _serve()
    finally:
        os._exit(1)  # Python's own exit would wait for the thread that reads stdin
