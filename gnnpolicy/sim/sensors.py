"""Copies of a robot's model with sensors added, so that MuJoCo reports contacts as arrays."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import mujoco
import numpy as np
from mujoco import mjtConDataField, mjtDisableBit, mjtObj, mjtSensor
from mujoco.batch import MODEL_FIELDS

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.reshape import editable

SLOT_WIDTH = 5
"""What a sensor gives for one contact: the number found, the distance, and the point."""
_FOOT_SLOTS = 8
_CONTACT_DATA = (
    mjtConDataField.mjCONDATA_FOUND,
    mjtConDataField.mjCONDATA_DIST,
    mjtConDataField.mjCONDATA_POS,
)
_DEEPEST_FIRST = 1  # the contact sensor's `reduce="mindist"`
_instrumented: WeakKeyDictionary[Body, dict[bool, Body]] = WeakKeyDictionary()


def slot_links(body: Body) -> np.ndarray:
    """Return the link of each contact slot, `[slots]`.

    A link that is rigid with a foot gets several slots, since it may touch with the foot and
    elsewhere at once. Any other link gets one.
    """
    model = body.model
    links = np.intersect1d(body.robot.bodies, model.geom_bodyid)
    foot_welds = model.body_weldid[[leg.foot for leg in body.legs]]
    has_foot = np.isin(model.body_weldid[links], foot_welds)
    return np.repeat(links, np.where(has_foot, _FOOT_SLOTS, 1))


def active_distance(model: mujoco.MjModel) -> float:
    """Return the distance beyond which a contact that a sensor reports exerts no force."""
    if not model.geom_gap.any() and not model.pair_gap.any():
        return np.inf
    return float(max(2 * model.geom_margin.max(), model.pair_margin.max(initial=0)))


def instrumented(body: Body, contacts: bool) -> Body:
    """Return the body with sensors after its own. Its physics is the same.

    One of them makes MuJoCo compute `cfrc_ext`. With `contacts`, those of `slot_links` follow it.
    """
    made = _instrumented.setdefault(body, {})
    if contacts not in made:
        made[contacts] = replace(body, model=_with_sensors(body, contacts))
    return made[contacts]


def _with_sensors(body: Body, contacts: bool) -> mujoco.MjModel:
    spec = editable(body)
    links = spec.bodies
    for link in links:
        link.name = link.name or f"gnnpolicy/link-{link.id}"
    root = links[body.robot.root_body]
    spec.add_sensor(
        type=mjtSensor.mjSENS_FRAMELINACC, objtype=mjtObj.mjOBJ_XBODY, objname=root.name
    )
    if contacts:
        data = sum(1 << field.value for field in _CONTACT_DATA)
        for link, slots in zip(*np.unique(slot_links(body), return_counts=True), strict=True):
            spec.add_sensor(
                type=mjtSensor.mjSENS_CONTACT,
                objtype=mjtObj.mjOBJ_BODY,
                objname=links[link].name,
                intprm=[data, _DEEPEST_FIRST, slots],
            )
    model = spec.compile()
    _copy_physics(body.model, model)
    model.opt.disableflags &= ~mjtDisableBit.mjDSBL_SENSOR.value
    return model


def _copy_physics(source: mujoco.MjModel, target: mujoco.MjModel) -> None:
    """Carry over what was changed in a model after it was compiled, such as a payload."""
    for name in MODEL_FIELDS:
        if name.startswith("opt."):
            option = name.removeprefix("opt.")
            setattr(target.opt, option, getattr(source.opt, option))
        elif not name.startswith(("name", "sensor_", "plugin")):
            values = getattr(target, name)
            if values.flags.writeable:
                values[:] = getattr(source, name)
