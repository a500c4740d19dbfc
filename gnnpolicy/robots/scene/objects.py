"""Things in a robot's scene, as further nodes of its graph."""

from collections.abc import Sequence
from dataclasses import replace

from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.graph import Edge, Node


def with_objects(body: Body, names: Sequence[str]) -> Body:
    """Return a body whose graph also has these MuJoCo bodies, each coupled to every other node."""
    if not names:
        return body
    model = body.model
    others = [link for link in range(1, model.nbody) if link not in body.robot.bodies]
    links = {model.body(link).name: link for link in others if model.body(link).name}
    nodes = list(body.nodes)
    edges = list(body.edges)
    for name in names:
        if name not in links:
            remedy = suggest(name, links) if links else "Add it to the file, beside the robot."
            raise Error(f"The task's object '{name}' is no body in {body.name}'s scene. {remedy}")
        link = links[name]
        com = body.home.data.xipos[link]
        for other in range(len(nodes)):
            edges += [Edge(other, len(nodes), "coupling"), Edge(len(nodes), other, "coupling")]
        kind = "free" if model.body_dofnum[link] else "body"
        nodes.append(Node(kind, name, link, com, com, model.body_mass[link], is_object=True))
    return replace(body, nodes=nodes, edges=sorted(edges))
