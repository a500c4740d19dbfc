"""What `inspect` prints: a summary, and tables of a body's legs, nodes, actions and servos."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from gnnpolicy.cli.notes import print_note
from gnnpolicy.cli.tables import make_table


def show_inspect(console: Console, result: Mapping[str, Any]) -> None:
    """Print the result of `inspect`."""
    console.print(
        f"{result['body']}: {result['root']} root, {result['mass']:.4g} kg, "
        f"task {result['task']}, an action every {result['dt']:g} s\n",
        soft_wrap=True,
    )
    if result["legs"]:
        console.print(
            f"It stands {result['height']:.3g} m high on {len(result['legs'])} legs. "
            f"Forward is {result['forward']}, and up is {result['up']}.\n",
            soft_wrap=True,
        )
        console.print(_leg_table(result), "")
    console.print(_node_table(result), "")
    console.print(_action_table(result))
    if result["servos"]:
        console.print("", _servo_table(result))
    for note in result["notes"]:
        print_note(note)


def _leg_table(result: Mapping[str, Any]) -> Table:
    rows = [
        (index, leg["foot"], ", ".join(leg["joints"])) for index, leg in enumerate(result["legs"])
    ]
    return make_table(("leg", "foot", "joints, from the hip"), rows, text_columns=3)


def _node_table(result: Mapping[str, Any]) -> Table:
    sources: dict[tuple[int, str], list[str]] = {}  # by target node and type of edge
    for edge in result["edges"]:
        sources.setdefault((edge["target"], edge["type"]), []).append(str(edge["source"]))
    rows = []
    for node in result["nodes"]:
        parent = " ".join(sources.get((node["id"], "parent"), []))
        coupled_to = " ".join(sources.get((node["id"], "coupling"), []))
        home = ""
        # Node 0 is the root, whose name may also be that of a joint.
        if node["id"] != 0 and node["name"] in result["home"]:
            home = f"{result['home'][node['name']]:z.3f}"
        rows.append((node["id"], node["type"], node["name"], parent, coupled_to, home))
    headers = ("node", "type", "name", "parent", "coupled to", "home")
    return make_table(headers, rows, text_columns=3)


def _servo_table(result: Mapping[str, Any]) -> Table:
    columns = ("kp", "kd", "torque", "speed")
    rows = []
    for joint, servo in result["servos"].items():
        cells = ["no limit" if servo[name] is None else f"{servo[name]:.4g}" for name in columns]
        rows.append((joint, *cells))
    return make_table(("servo on", *columns), rows, text_columns=1)


def _action_table(result: Mapping[str, Any]) -> Table:
    rows = []
    for action in result["actions"]:
        low = f"{action['low']:.4g}"
        high = f"{action['high']:.4g}"
        rows.append((action["ctrl"], action["kind"], action["target"], action["node"], low, high))
    return make_table(("ctrl", "kind", "drives", "node", "at -1", "at +1"), rows, text_columns=3)
