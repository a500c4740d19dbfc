"""Robot files become the right graphs, and actions reach the right motors."""

import mujoco
import networkx as nx
import numpy as np
import pytest
import torch
from support import case, from_xml, simulator

import gnnpolicy
from gnnpolicy.robots.descriptors import describe_actions, describe_nodes
from gnnpolicy.robots.scene import floor as ground


def named_edges(body, kind):
    names = [node.name for node in body.nodes]
    return {(names[e.source], names[e.target]) for e in body.edges if e.type == kind}


def force_of(body, action):
    """Return the generalised force that an action adds to that of the zero action, at home."""
    forces = []
    for one in (action, 0 * action):
        data = mujoco.MjData(body.model)
        body.put_home(data)
        body.write_ctrl(data.ctrl, one)
        mujoco.mj_forward(body.model, data)
        forces.append(data.qfrc_actuator.copy())
    return forces[0] - forces[1]


@pytest.mark.parametrize(
    ("number", "root", "types", "targets"),
    [
        (1, "free", "hinge " * 4, "rear_hip front_knee front_hip"),
        (2, "fixed", "ball hinge hinge slide", "shoulder shoulder shoulder extend pitch roll"),
        (3, "planar", "hinge", "knee"),
        (4, "free", "hinge hinge hinge tendon tendon site body", "curl cord rotor pad"),
        (5, "fixed", "hinge " * 3, "j1 j2 j2 j3"),
        (6, "fixed", "hinge " * 2, "j1 j1 j2"),
        (7, "free", "hinge", "flip"),
        (8, "fixed", "hinge " * 3, "drive"),
        (9, "free", "hinge " * 2, "front rear"),
        (10, "fixed", "hinge", "j"),
    ],
)
def test_cases_give_the_right_graph(number, root, types, targets):
    body = gnnpolicy.load_body(case(number))
    assert body.robot.root == root
    assert [node.type for node in body.nodes] == ["root", *types.split()]
    assert [action.target for action in body.actions] == targets.split()
    assert [action.ctrl for action in body.actions] == list(range(body.model.nu))
    assert nx.is_strongly_connected(body.graph)
    assert np.isfinite(describe_nodes(body)).all() and np.isfinite(describe_actions(body)).all()


@pytest.mark.parametrize(
    "source", [*map(case, (1, 2, 3, 6, 7, 9)), "Ant-v5", "Humanoid-v5", "centipede-7", "snake-4"]
)
def test_a_one_hot_action_moves_only_the_joint_that_the_graph_names(source):
    body = gnnpolicy.load_body(source)
    for action, one_hot in zip(body.actions, np.eye(len(body.actions)), strict=True):
        joints = set(body.model.dof_jntid[np.abs(force_of(body, one_hot)) > 1e-9])
        assert joints == {body.model.joint(body.graph.nodes[action.node]["name"]).id}


def test_ants_controls_are_not_in_joint_order():
    body = gnnpolicy.load_body("Ant-v5")
    assert [body.nodes[a.node].joint for a in body.actions] == [7, 8, 1, 2, 3, 4, 5, 6]


def test_a_jointless_body_merges_into_its_parent():
    assert named_edges(gnnpolicy.load_body(case(1)), "parent") == {
        ("trunk", "front_hip"),
        ("front_hip", "front_knee"),
        ("trunk", "tail_passive"),
        ("trunk", "rear_hip"),
    }


def test_the_joints_of_one_body_form_a_chain():
    body = gnnpolicy.load_body(case(2))
    chain = ["world", "shoulder", "pitch", "roll", "extend"]
    assert named_edges(body, "parent") == set(nx.path_graph(chain).edges)
    assert named_edges(body, "child") == {(b, a) for a, b in named_edges(body, "parent")}


def test_the_motors_of_a_ball_can_be_told_apart():
    rows = describe_actions(gnnpolicy.load_body(case(2)))[:3]
    assert np.allclose(rows[:, -6:-3], np.eye(3), atol=1e-5)


def test_an_actuator_off_a_joint_is_linked_to_what_it_acts_on():
    edges = named_edges(gnnpolicy.load_body(case(4)), "coupling")
    expected = {
        "curl": {"j_near", "j_far"},
        "cord": {"j_near"},
        "rotor": {"hull"},
        "pad": {"j_pad"},
    }
    for name, linked in expected.items():
        assert {target for source, target in edges if source == name} == linked


def test_a_closed_loop_is_one_robot():
    body = gnnpolicy.load_body(case(8))
    assert named_edges(body, "coupling") == {("elbow", "follow"), ("follow", "elbow")}


def test_props_are_not_the_robot():
    body = gnnpolicy.load_body(case(7))
    assert body.robot.root_body == 4
    assert body.mass == pytest.approx(body.model.body_subtreemass[4])


@pytest.mark.parametrize(
    ("number", "low", "high"),
    [(4, [-1, 0, 0, 0], [1, 1, 30, 1]), (5, [-1, -2, -3, -40], [1, -0.5, 3, 40])],
)
def test_actions_span_each_actuators_own_range(number, low, high):
    body = gnnpolicy.load_body(case(number))
    for action, expected in ((-1, low), (1, high), (-9, low), (9, high)):
        ctrl = np.zeros(4)
        body.write_ctrl(ctrl, np.full(4, action))
        assert ctrl.tolist() == expected


def test_an_assumed_range_is_noted():
    assert any("'unbounded'" in note for note in gnnpolicy.load_body(case(5)).notes)


ARM = """<mujoco><option integrator="implicitfast"/>
  <default><geom size=".05" pos=".1 0 0"/><joint damping=".1" armature=".01"/></default>
  <worldbody><site name="base"/>
    <body name="upper"><joint name="ball" type="ball"/><geom/>
      <body name="lower" pos=".2 0 0"><joint name="j" range="-1 50"/><geom/><site name="s"/></body>
    </body>
  </worldbody><actuator>{}</actuator></mujoco>"""


@pytest.mark.parametrize(
    ("actuator", "kinds"),
    [
        ('<position joint="j" kp="5"/>', "position"),
        ('<position joint="j" kp="5" timeconst=".1" inheritrange="1"/>', "position"),
        ('<velocity joint="j"/>', "velocity"),
        ('<intvelocity joint="j" actrange="-1 1"/>', "velocity"),
        ('<damper joint="j" kv="1" ctrlrange="0 1"/>', "force"),
        ('<cylinder joint="j" area="1"/>', "force"),
        ('<motor jointinparent="ball" gear="0 1 0"/>', "force"),
        ('<motor joint="j" forcerange="-3 3"/>', "force"),
        ('<pid joint="j" kv="1" ki="1" input="pos vel ff"/>', "position velocity force"),
        ('<dcmotor joint="j" motorconst="1" resistance="1"/>', "force"),
        ('<orientation joint="ball"/>', "position " * 3),
        ('<orientation joint="ball" input="quat"/>', "position " * 4),
        ('<orientation site="s" refsite="base"/>', "position " * 3),
        ('<position site="s" refsite="base" gear="1 0 0 0 0 0"/>', "position"),
        ('<motor cranksite="s" slidersite="base" cranklength=".3"/>', "force"),
    ],
)
def test_every_kind_of_actuator_steps(actuator, kinds):
    body = from_xml(ARM.format(actuator))
    assert [action.kind for action in body.actions] == kinds.split()
    assert all(action.low < action.high for action in body.actions)
    assert nx.is_strongly_connected(body.graph)
    step = simulator(body).step(torch.full((body.model.nu, 3), 0.5))
    assert step.observation.isfinite().all() and not step.terminated.any()


def test_a_planar_root_may_be_spread_over_helper_bodies():
    body = from_xml("""<mujoco><default><geom size=".1"/></default><worldbody>
      <body pos="0 0 1"><joint type="slide" axis="0 1 0"/><geom/>
        <body><joint type="slide" axis="0 0 1"/><geom/>
          <body name="torso"><joint axis="1 0 0"/><geom/>
            <body pos="0 0 -.3"><joint name="hip" axis="1 0 0"/><geom/></body>
      </body></body></body></worldbody><actuator><motor joint="hip"/></actuator></mujoco>""")
    assert body.robot.root == "planar"
    assert [node.name for node in body.nodes] == ["torso", "hip"]
    assert body.home.heading == pytest.approx(np.pi / 2)


def test_a_cart_on_a_rail_is_a_fixed_robot():
    body = from_xml("""<mujoco><worldbody><body><joint name="cart" type="slide"/><geom size=".1"/>
      <body><joint name="pole" axis="0 1 0"/><geom size=".1" pos="0 0 1"/></body>
      </body></worldbody><actuator><motor joint="cart"/></actuator></mujoco>""")
    assert body.robot.root == "fixed"
    assert [node.type for node in body.nodes] == ["root", "slide", "hinge"]


def test_a_planar_root_keeps_its_reference_height():
    assert gnnpolicy.load_body(case(3)).home.data.qpos.tolist() == [0.8, 0, 0, 0]


@pytest.mark.parametrize("file", [case(9), case(9).parent / "parts" / "09_robot.xml"])
def test_a_servo_robot_stands_in_its_home_keyframe(file):
    body = gnnpolicy.load_body(file)
    data = mujoco.MjData(body.model)
    body.put_home(data)
    assert data.ctrl.tolist() == [-0.4, 0.4]
    mujoco.mj_step(body.model, data, round(1 / body.model.opt.timestep))
    assert data.qpos[2] == pytest.approx(0.279, abs=0.002)


@pytest.mark.parametrize("kind", ["sphere", "capsule", "cylinder", "ellipsoid", "box", "mesh"])
def test_the_lowest_point_agrees_with_mujoco(kind):
    shape = 'mesh="m"' if kind == "mesh" else 'size=".1 .2 .3"'
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
      <asset><mesh name="m" vertex="0 0 0  .3 0 0  0 .2 0  0 0 -.1"/></asset>
      <worldbody><geom type="plane" size="1 1 1"/>
      <body pos="0 0 1" euler="20 50 70"><freejoint/><geom type="{kind}" {shape}/></body>
      </worldbody></mujoco>""")
    data = ground.posed(model, model.qpos0)
    expected = mujoco.mj_geomDistance(model, data, 0, 1, 10, None)
    assert ground.lowest_point(model, data, 1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "mass", "actions"),
    [
        ("centipede-4", 15.288, 10),
        ("centipede-6", 22.932, 16),
        ("Centipede-8", 30.576, 22),
        ("centipede-8-crippled", 30.576, 18),
        ("centipede-5", 22.383, 12),
        ("snake-4", 4 * 35.605, 3),
    ],
)
def test_generated_bodies_have_the_published_mass_and_motors(name, mass, actions):
    body = gnnpolicy.load_body(name)
    assert body.mass == pytest.approx(mass, abs=2e-3)
    assert len(body.actions) == actions


def test_a_crippled_centipede_keeps_its_rear_legs_but_not_their_motors():
    healthy, crippled = (gnnpolicy.load_body(f"centipede-6{end}") for end in ("", "-crippled"))
    lost = {a.target for a in healthy.actions} - {a.target for a in crippled.actions}
    assert lost == {"hip_0", "ankle_0", "hip_1", "ankle_1"}
    assert crippled.edges == healthy.edges


def test_only_identical_coincident_limbs_get_a_tie_break():
    assert describe_nodes(gnnpolicy.load_body("Walker2d-v5"))[:, -1].tolist() == (
        [0] + [-1] * 3 + [1] * 3
    )
    assert not describe_nodes(gnnpolicy.load_body("Ant-v5"))[:, -1].any()


def test_loading_leaves_the_callers_spec_alone():
    spec = mujoco.MjSpec.from_file(str(case(9).parent / "parts" / "09_robot.xml"))
    geoms = len(spec.geoms)
    assert gnnpolicy.load_body(spec).model.ngeom == geoms + 1
    assert len(spec.geoms) == geoms


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("centipde-6", "Did you mean 'centipede-6'"),
        ("centipede-0", "from 1 to"),
        ("snake-1", "from 2 to"),
        ("missing.xml", "There is no file missing.xml"),
        (3, "not int"),
    ],
)
def test_a_wrong_body_is_named(source, message):
    with pytest.raises(gnnpolicy.Error, match=message):
        gnnpolicy.load_body(source)
