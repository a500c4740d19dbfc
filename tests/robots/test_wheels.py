"""Wheeled URDFs."""

import pytest
from support import hold, noted
from urdf import joint, link, write

from gnnpolicy import load_body

CYLINDER, BALL = '<cylinder radius=".1" length=".03"/>', '<sphere radius=".05"/>'
ENDLESS = {"kind": "continuous", "limit": ""}


def wheel(name, parent, at, **shapes):
    shapes = shapes or {"shape": CYLINDER}
    return link(name, at="0 0 0", rpy="1.5708 0 0", **shapes) + joint(parent, name, at, **ENDLESS)


def swivel(name, parent, at, axis):
    return link(name, 0.1, None, "0 0 0") + joint(parent, name, at, axis=axis, **ENDLESS)


TAILS = {
    "skid": link("skid", 0.1, BALL, "0 0 0") + joint("trunk", "skid", "-.3 0 -.05", "fixed"),
    "trailing": swivel("fork", "trunk", "-.3 0 0", "0 0 1") + wheel("caster", "fork", "-.03 0 0"),
    "roller": wheel("caster", "trunk", "-.3 0 -.05", shape=BALL),
    "ball": swivel("a", "trunk", "-.3 0 -.05", "0 0 1")
    + swivel("b", "a", "0 0 0", "1 0 0")
    + wheel("caster", "b", "0 0 0", shape=BALL),
}


def cart(tail, **shapes):
    text = link("trunk", 3, '<box size=".4 .2 .06"/>', "0 0 0", (0.01, 0.04, 0.05)) + tail
    for name, at in (("left", ".1 .15 0"), ("right", ".1 -.15 0")):
        text += wheel(name, "trunk", at, **shapes)
    return load_body(write(text))


def assert_drives(body):
    assert [(a.target, a.kind) for a in body.actions][-2:] == [
        ("to_left", "velocity"),
        ("to_right", "velocity"),
    ]
    data = hold(body, 0.3, seconds=3)
    assert data.joint("to_left").qvel[0] == pytest.approx(data.ctrl[-2], rel=0.25)
    assert data.qpos[0] > 2


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_two_wheels_are_driven_and_keep_rolling_whatever_carries_the_tail(tail):
    body = cart(tail)
    assert len(body.actions) == 2
    assert_drives(body)


def test_wheels_that_are_only_drawn_still_touch_the_floor():
    assert_drives(cart(TAILS["trailing"], shape=None, visual=CYLINDER))


def test_a_spinning_lidar_is_no_wheel():
    lidar = link("lidar", 0.1, CYLINDER, "0 0 0") + joint(
        "trunk", "lidar", "0 0 .2", axis="0 0 1", **ENDLESS
    )
    assert [a.kind for a in cart(TAILS["skid"] + lidar).actions] == [
        "position",
        "velocity",
        "velocity",
    ]


def turned(rpy, text):
    """Hang a robot whose root is `trunk` on an empty link, as CAD exporters do."""
    fixed = joint("cad", "trunk", kind="fixed").replace('xyz="0 0 0"', f'rpy="{rpy}"')
    return load_body(write(link("cad", None, None) + fixed + text))


def two_wheeler(speed=8):
    text = link("trunk", 3, '<box size=".4 .2 .06"/>', "0 0 0", (0.01, 0.04, 0.05)) + TAILS["skid"]
    text += wheel("left", "trunk", ".1 .15 0") + wheel("right", "trunk", ".1 -.15 0")
    return text.replace(
        '"0 1 0"/></joint>', f'"0 1 0"/><limit effort="9" velocity="{speed}"/></joint>'
    )


@pytest.mark.parametrize(
    ("rpy", "up", "forward"), [("0 0 1.5708", "+z", "+y"), ("-1.5708 0 0", "+y", "+x")]
)
def test_wheels_say_which_way_is_up_and_forward(rpy, up, forward):
    body = turned(rpy, two_wheeler())
    assert (body.robot.root, body.home.axes.up, body.home.axes.forward) == ("free", up, forward)
    assert [action.kind for action in body.actions] == ["velocity"] * 2 and not body.legs


@pytest.mark.parametrize(("speed", "placeholder"), [(111, False), (100, True), (5000, True)])
def test_a_fast_wheel_is_no_placeholder(speed, placeholder):
    assert noted(load_body(write(two_wheeler(speed))), "Velocity limits") == placeholder
