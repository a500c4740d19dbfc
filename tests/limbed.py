"""Small robots on legs, written as MJCF text, and checks on them."""

from standing import hold
from support import from_xml, noted

BALL = '<geom name="{name}_ball" size=".02"/>'
SOLE = '<geom type="box" size=".07 .03 .01" pos=".02 0 -.03"/>'
CORNERS = {"fl": ".2 .1 0", "hl": "-.2 .1 0", "fr": ".2 -.1 0", "hr": "-.2 -.1 0"}
X, Y, Z = "1 0 0", "0 1 0", "0 0 1"


def limb(name, at, axes=(X, Y, Y), bones=(0.02, 0.2, 0.2), way=(0, 0, -1), end=BALL, radius=0.015):
    """A chain that is straight at zero. Its joints and bodies are NAME0, NAME1 and so on."""
    text = ""
    for index, (axis, length) in enumerate(zip(axes, bones, strict=True)):
        text += f'<body name="{name}{index}" pos="{at}"><joint name="{name}{index}" axis="{axis}"/>'
        at = " ".join(str(length * part) for part in way)
        text += f'<geom type="capsule" size="{radius}" fromto="0 0 0 {at}"/>'
    end = f'<body name="{name}_end" pos="{at}">{end.format(name=name)}</body>'
    return text + end + "</body>" * len(axes)


def four(**leg):
    return "".join(limb(name, at, **leg) for name, at in CORNERS.items())


def mjcf(parts, trunk='size=".22 .08 .04"', more="", motor='ctrlrange="-30 30"', limit="-2.6 2.6"):
    """A trunk on a floor, with a motor on every joint that has a name."""
    text = f"""<mujoco><compiler angle="radian"/>
      <default><joint range="{limit}" armature=".005"/><geom conaffinity="0"/></default>
      <worldbody><geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
      <body name="trunk" pos="0 0 1"><freejoint/><geom type="box" {trunk}/>{parts}</body>
      </worldbody>{more}"""
    names = [part.split('"')[0] for part in parts.split('<joint name="')[1:]]
    motors = "".join(f'<motor joint="{name}" {motor}/>' for name in names)
    return f"{text}<actuator>{motors}</actuator></mujoco>"


def load(text, **body):
    return from_xml(text, body={"servo": {"motors": True} | body.pop("servo", {})} | body)


def hips(body):
    return [body.model.joint(leg.joints[0]).name for leg in body.legs]


def angle(body, joint):
    return body.home.data.joint(joint).qpos[0]


def assert_stands(body, seconds=1.0):
    assert hold(body, seconds)[0] == seconds
    assert not noted(body, "cannot stand")
