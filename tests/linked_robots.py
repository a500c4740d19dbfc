"""Robots with each kind of linkage in their legs, as MJCF. Their loops are drawn closed."""

from support import CASES

PUSHROD = CASES / "reported" / "ankle_pushrod.xml"
GRIPPER = CASES / "reported" / "gripper_loop.xml"
LIGHT = '<geom type="sphere" size=".01" mass=".05" contype="0"/>'
SOLE = '<geom type="box" size=".1 .04 .015" pos=".03 0 -.04" mass=".5"/>'
BALL = '<joint name="{}" type="ball" armature=".0002" damping=".001"/>'


def bone(end, mass):
    return f'<geom type="capsule" size=".015" fromto="0 0 0 {end}" mass="{mass}"/>'


def robot(name, trunk, hips, leg, motors, rest, options=""):
    """Return a trunk with a leg at each hip. In the text of a leg, `@` stands for its name."""

    def each(text):
        return "".join(text.replace("@", f"{side}_").replace("HIP", hips[side]) for side in hips)

    return f"""<mujoco model="{name}"><compiler angle="radian"/>{options}
      <default><joint axis="0 1 0" armature=".01" damping=".05"/><geom conaffinity="0"/></default>
      <worldbody><geom type="plane" size="0 0 1" conaffinity="1"/>
        <body name="trunk" pos="0 0 1"><freejoint/>{trunk}{each(leg)}</body>
      </worldbody>
      <actuator>{each(motors)}</actuator>{each(rest)}</mujoco>"""


def motors(**torques):
    return "".join(
        f'<motor name="@{joint}" joint="@{joint}" ctrlrange="-{torque} {torque}"/>'
        for joint, torque in torques.items()
    )


def biped(name, below_hip, drives, rest, options=""):
    leg = f"""<body pos="HIP"><joint name="@yaw" axis="0 0 1" range="-.7 .7"/>{LIGHT}
      <body pos="0 0 -.03"><joint name="@roll" axis="1 0 0" range="-.5 .5"/>{LIGHT}
        <body name="@thigh" pos="0 0 -.03"><joint name="@pitch" range="-1.6 1.2"/>{below_hip}
      </body></body></body>"""
    trunk = '<geom type="box" size=".08 .11 .18" pos="0 0 .13" mass="12"/>'
    hips = {"left": "0 .095 -.09", "right": "0 -.095 -.09"}
    all_drives = motors(yaw=100, roll=100, pitch=100) + drives
    return robot(name, trunk, hips, leg, all_drives, rest, options)


def human_leg(on_thigh="", on_shin=""):
    return f"""{bone("0 0 -.33", 2.4)}{on_thigh}
      <body name="@shin" pos="0 0 -.33"><joint name="@knee" range="-.1 2"/>{bone("0 0 -.3", 1.3)}
        <body pos="0 0 -.33"><joint name="@ankle" range="-.9 .9"/>{LIGHT}
          <body name="@foot"><joint name="@tilt" axis="1 0 0" range="-.45 .45"/>{SOLE}</body>
        </body>{on_shin}
      </body>"""


def two_rods():
    """Two cranks on the shin pitch the foot together, and roll it against each other."""
    cranks = ""
    pins = ""
    for name, height, side in (("upper", 0.08, 0.04), ("lower", 0.16, -0.04)):
        cranks += f"""<body pos="0 {side} -{height}"><joint name="@{name}"/>{LIGHT}
          <body name="@{name}_rod" pos="-.06 0 0">{BALL.format(f"@{name}_rod")}
            {bone(f".01 0 {height - 0.33}", 0.05)}</body></body>"""
        pins += f'<connect body1="@{name}_rod" body2="@foot" anchor=".01 0 {height - 0.33}"/>'
    drives = motors(knee=130, upper=40, lower=40)
    return biped("two_rods", human_leg(on_shin=cranks), drives, f"<equality>{pins}</equality>")


def piston():
    """A linear actuator bends the knee, and its loop is closed between sites."""
    cylinder = f"""<body pos=".04 0 -.05"><joint name="@pivot"/>{LIGHT}
      <body><joint name="@piston" type="slide" axis="0 0 1" armature="4" damping="10"/>{LIGHT}
        <site name="@tip" pos="0 0 -.24"/></body></body>"""
    leg = human_leg(cylinder, '<site name="@lever" pos=".04 0 .04"/>')
    rest = '<equality><connect site1="@tip" site2="@lever"/></equality>'
    return biped("piston", leg, motors(piston=2500, ankle=55, tilt=45), rest)


def geared():
    """The knee's motor turns six times as far as the knee. MuJoCo's Jacobians are sparse."""
    rotor = f'<body><joint name="@rotor" armature=".0005" damping=".002"/>{LIGHT}</body>'
    rest = '<equality><joint joint1="@rotor" joint2="@knee" polycoef="0 -6 0 0 0"/></equality>'
    drives = motors(rotor=22, ankle=55, tilt=45)
    return biped("geared", human_leg(rotor), drives, rest, '<option jacobian="sparse"/>')


def belts():
    """The ankle's two motors pull on fixed tendons, as a differential."""
    tendons = ""
    drives = motors(knee=130)
    for name, sign in (("inner", 1), ("outer", -1)):
        tendons += f"""<fixed name="@{name}"><joint joint="@ankle" coef="1"/>
          <joint joint="@tilt" coef="{sign}"/></fixed>"""
        drives += f'<motor name="@{name}" tendon="@{name}" ctrlrange="-30 30"/>'
    return biped("belts", human_leg(), drives, f"<tendon>{tendons}</tendon>")


def bird():
    """A rod from the thigh makes the tarsus follow the knee, through two leaf springs."""
    leg = f"""{bone(".08 0 -.1", 2)}
      <body name="@rod">{BALL.format("@rod")}{bone("-.2 0 -.34", 0.15)}</body>
      <body pos=".08 0 -.1"><joint name="@knee" range="-.6 1.1"/>{LIGHT}
        <body pos="-.02 0 -.04"><joint name="@leaf" stiffness="1500"/>{bone("-.18 0 -.3", 0.6)}
          <body pos="-.18 0 -.3"><joint name="@tarsus"/>{bone(".13 0 -.28", 0.7)}
            <body name="@heel"><joint name="@heel" stiffness="1250"/>{bone("-.08 0 .1", 0.1)}</body>
            <body pos=".14 0 -.3"><joint name="@toe" range="-1 1"/>
              <geom type="box" size=".1 .015 .015" pos="0 0 -.04" mass=".2"/></body>
      </body></body></body>"""
    rest = '<equality><connect body1="@rod" body2="@heel" anchor="-.2 0 -.34"/></equality>'
    return biped("bird", leg, motors(knee=130, toe=45), rest)


def five_bars():
    """Two motors at each hip of a quadruped swing two thighs, whose shins meet at the foot."""
    leg = f"""<body pos="HIP"><joint name="@roll" axis="1 0 0" range="-.7 .7"/>{LIGHT}
      <body><joint name="@fore"/>{bone(".11 0 -.05", 0.2)}
        <body name="@rod" pos=".11 0 -.05"><joint name="@elbow"/>{bone("-.1 0 -.18", 0.1)}</body>
      </body>
      <body><joint name="@aft"/>{bone("-.11 0 -.05", 0.2)}
        <body name="@shin" pos="-.11 0 -.05"><joint name="@knee"/>{bone(".1 0 -.18", 0.1)}
          <geom type="sphere" size=".025" pos=".11 0 -.21" mass=".03"/></body>
      </body></body>"""
    hips = {
        f"{end}_{side}": f"{ahead} {left} 0"
        for end, ahead in (("front", 0.2), ("rear", -0.2))
        for side, left in (("left", 0.12), ("right", -0.12))
    }
    trunk = '<geom type="box" size=".2 .07 .04" mass="7"/>'
    rest = '<equality><connect body1="@rod" body2="@shin" anchor="-.11 0 -.2"/></equality>'
    return robot("five_bars", trunk, hips, leg, motors(roll=20, fore=20, aft=20), rest)


MJCF = {
    "pushrod": PUSHROD.read_text(),
    **{build.__name__: build() for build in (two_rods, piston, geared, belts, bird, five_bars)},
}
