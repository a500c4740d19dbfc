"""What a local worker runs. Its job comes on stdin, and its last words go to stdout."""

import os
import pickle
import sys
import threading
import traceback
from typing import BinaryIO

from gnnpolicy.errors import Error
from gnnpolicy.rl.distributed import RankLost
from gnnpolicy.training.iteration import run_worker
from gnnpolicy.training.workers import READY, meet

_MOST_WORDS = 4000  # characters: few enough to fit in a pipe that nobody is reading yet


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent ends
    os._exit(0)


def _work(to_parent: BinaryIO, meeting: str, rank: str, size: str) -> int:
    try:
        start, code = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        to_parent.write(READY)
        pg = meet(meeting, int(rank), int(size))
        run_worker(pg, start, code)
    except RankLost:
        pass
    except Exception as error:
        words = str(error) if isinstance(error, Error) else traceback.format_exc()
        to_parent.write(b"\n" + words[-_MOST_WORDS:].encode())
        return 1
    return 0


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # what a user's task prints must not get into the channel
    os._exit(_work(channel, *sys.argv[1:]))  # at once: there is nothing to tidy
