"""Small URDFs, written from parts."""

from pathlib import Path

LIMIT = '<limit lower="-1" upper="1" effort="10" velocity="8"/>'
BOX = '<box size=".06 .06 .2"/>'
TETRAHEDRON = [
    [(0, 0, 0), (0, 1, 0), (1, 0, 0)],
    [(0, 0, 0), (1, 0, 0), (0, 0, 1)],
    [(0, 0, 0), (0, 0, 1), (0, 1, 0)],
    [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
]


def link(
    name, mass=0.5, shape=BOX, at="0 0 -.1", inertia=(2e-3, 2e-3, 1e-3), visual=None, rpy="0 0 0"
):
    origin, parts = f'<origin xyz="{at}" rpy="{rpy}"/>', ""
    if mass is not None:
        moments = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*inertia)
        parts += f'<inertial>{origin}<mass value="{mass}"/><inertia {moments}/></inertial>'
    for tag, geometry in (("collision", shape), ("visual", visual)):
        if geometry:
            parts += f"<{tag}>{origin}<geometry>{geometry}</geometry></{tag}>"
    return f'<link name="{name}">{parts}</link>\n'


def joint(parent, child, at="0 0 0", kind="revolute", axis="0 1 0", limit=LIMIT):
    return (
        f'<joint name="to_{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{at}"/><axis xyz="{axis}"/>{limit}</joint>\n'
    )


def quadruped(limit=LIMIT, trunk='<box size=".4 .2 .06"/>', **leg):
    """A 3 kg trunk on four straight legs of 0.5 kg, 0.2 m long."""
    text = link("trunk", 3, trunk, "0 0 0", (0.01, 0.04, 0.05))
    for index, at in enumerate([".2 .1 0", ".2 -.1 0", "-.2 .1 0", "-.2 -.1 0"]):
        text += link(f"leg{index}", **leg) + joint("trunk", f"leg{index}", at, limit=limit)
    return text


def arm(**last):
    """A base, a column that turns about z, and two links that bend."""
    text = link("base", 2, at="0 0 .1") + link("column", at="0 0 .1") + link("upper", at="0 0 .1")
    text += link("fore", **{"at": "0 0 .1"} | last) + joint(
        "base", "column", "0 0 .2", axis="0 0 1"
    )
    return text + joint("column", "upper", "0 0 .2") + joint("upper", "fore", "0 0 .2")


def write(text, name="robot.urdf"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<?xml version="1.0"?>\n<robot name="r">\n{text}</robot>\n', encoding="utf-8")
    return path


def write_mesh(name, scale=0.1):
    """Write a tetrahedron as OBJ or as text STL."""
    faces = [[" ".join(str(scale * x) for x in corner) for corner in face] for face in TETRAHEDRON]
    if str(name).lower().endswith(".obj"):
        text = "".join(f"v {corner}\n" for face in faces for corner in face)
        text += "".join(f"f {i + 1} {i + 2} {i + 3}\n" for i in range(0, 12, 3))
    else:
        loops = ["".join(f"vertex {corner}\n" for corner in face) for face in faces]
        facets = "".join(f"facet normal 0 0 0\nouter loop\n{x}endloop\nendfacet\n" for x in loops)
        text = f"solid t\n{facets}endsolid t\n"
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def mesh(name):
    return f'<mesh filename="{name}"/>'


def xacro(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    robot = f'<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">\n{text}</robot>'
    path.write_text(f'<!-- © -->\n<?xml version="1.0"?>\n{robot}', encoding=encoding)
    return path


def include(name):
    return f'<xacro:include filename="{name}"/>'
