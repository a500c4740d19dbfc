"""Mark the bodies that the first release stored, which must go on acting as they did.

For those, a few things are still read as they were then: the floor, a motor's range, and the
history of a delayed control. The mark is a `<numeric>`, so it stays with copies of the model.
"""

import mujoco

_MARK = "gnnpolicy/legacy"


def mark_legacy(spec: mujoco.MjSpec) -> None:
    if spec.numeric(_MARK) is None:
        spec.add_numeric(name=_MARK, data=[1], size=1)


def is_legacy(model: mujoco.MjModel) -> bool:
    return bool(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, _MARK) >= 0)
