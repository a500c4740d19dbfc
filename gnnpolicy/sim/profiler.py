"""MuJoCo's profiler, which its Python package turns on. It is up to a fifth of a physics step."""

from collections.abc import Iterator
from contextlib import contextmanager

import mujoco

_CALLBACK_GETTERS = [getattr(mujoco, name) for name in dir(mujoco) if name.startswith("get_mjcb_")]


@contextmanager
def without_profiler() -> Iterator[None]:
    """Leave `MjData.timer` unfilled within the block, in the whole process.

    The profiler can be removed only with all other callbacks, so it stays if the user has any.
    """
    if any(getter() is not None for getter in _CALLBACK_GETTERS):
        yield
        return
    mujoco.mj_resetCallbacks()
    try:
        yield
    finally:
        mujoco.set_mjcb_time(None)  # which puts the package's own timer back
