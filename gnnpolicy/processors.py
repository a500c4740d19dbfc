"""The cores and GPUs that the networks use. Importing the library changes no thread count."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gnnpolicy.errors import Error

_precision_lock = threading.Lock()
_saved_precisions: list[str] = []


def core_count() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def launched_ranks() -> int:
    """Return the number of ranks that torchrun has started, or else 1."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def find_device(name: str, local_rank: int = 0) -> torch.device:
    """Return the CPU, or one of this host's GPUs, which its ranks take in turn."""
    if name == "cpu":
        return torch.device(name)
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise Error(f"--device cuda cannot work, since this torch {cause}. Use --device cpu.")
    return torch.device(name, local_rank % torch.cuda.device_count())


def generator_on(device: torch.device, source: torch.Generator) -> torch.Generator:
    """Return a generator on a device, seeded by one on the host. A checkpoint needs only that."""
    return torch.Generator(device).manual_seed(int(torch.randint(2**62, (), generator=source)))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run a block with this many torch threads, and then restore the caller's number."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def bfloat16_products(enabled: bool) -> Iterator[None]:
    """Run a block in which a CPU may round the factors of matrix products to bfloat16."""
    if not enabled:
        yield
        return
    # The precision belongs to the process, so of several threads the last to leave restores it.
    with _precision_lock:
        _saved_precisions.append(torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        with _precision_lock:
            torch.set_float32_matmul_precision(_saved_precisions.pop())
