"""Catalogues of motors, as spreadsheets save them, and designs that take their motors."""

import csv
import io

import mujoco
import numpy as np
import pytest
from support import DEMO

from gnnpolicy import Error
from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.evolution.spaces.variations import DesignSpace
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.design.catalogue import SHIPPED, parse_catalogue
from gnnpolicy.robots.design.design import Design
from gnnpolicy.robots.design.motor_types import MotorLaws

CLEAN = SHIPPED.read_bytes()
MOTORS = parse_catalogue(CLEAN, "shipped")
HEADER = "name,mass,peak torque,top speed"


def saved(separator, decimal=".", price="1199", start="", line_end="\r\n", title=str):
    header, *rows = csv.reader(io.StringIO(CLEAN.decode()))
    rows = [[cell.replace(".", decimal).replace("1199", price) for cell in row] for row in rows]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=line_end)
    writer.writerows([[], list(map(title, header)), *rows[::-1], [""] * len(header)])
    return (start + file.getvalue()).encode()


@pytest.mark.parametrize(
    "content",
    [
        saved(",", start="\ufeff", price="1,199"),
        saved(";", ",", price="1.199,00 €"),
        saved(";", ",", price="1\u202f199", start="sep=;\r\n"),
        saved(";", ".", price="1'199", title=str.upper),
        saved("\t", ",", price="1.199", line_end="\r"),
        saved(",", ",", title=lambda title: " " + title.split(" (")[0].replace(" ", "_")),
    ],
)
def test_a_catalogue_reads_the_same_from_any_locale(content):
    assert parse_catalogue(content, "saved") == MOTORS
    assert MOTORS[-1].price == 1199 and MOTORS[0].mass == 0.19


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.decode().encode("utf-16"), "Save it again as CSV UTF-8"),
        (b"", "no column 'name'"),
        (HEADER, "no motor"),
        (f"{HEADER}\nA,0,5,20,30", "more cells than there are columns"),
        (f"{HEADER}\nA,0.5,20,30\nA,0.6,25,30", "used twice"),
        (f"{HEADER}\nA,500,20,30", "its mass is in kg"),
        (f"{HEADER}\nA,0.5,20,300", "top speed is in rad/s"),
        (f"{HEADER}\nA,0.5,20 Nm,30", "without a unit"),
        (f"{HEADER}\nA,0.5,nan,30", "above 0"),
        (f"{HEADER} (rpm)\nA,0.5,20,30", "must be in rad/s"),
        (f"{HEADER},rated torque Nm\nA,0.5,20,30,9", "Name it 'rated torque"),
        (f"{HEADER}\nA,1.420,120,21".replace(",", ";"), "decimals or thousands"),
        (f"{HEADER.replace(',', ';')}\nA;0.5;20,5;30", "some a comma"),
    ],
)
def test_a_doubtful_catalogue_is_refused_with_the_cause(content, cause):
    with pytest.raises(Error, match=cause):
        parse_catalogue(content if isinstance(content, bytes) else content.encode(), "motors.csv")


def test_the_laws_are_as_near_to_the_datasheets_as_they_claim_and_fill_empty_cells():
    for motor in MOTORS:
        usual = MotorLaws().motor(motor.peak_torque)
        assert usual.mass == pytest.approx(motor.mass, rel=0.09)
        assert usual.motor_constant == pytest.approx(motor.motor_constant, rel=0.15)
        assert usual.price == pytest.approx(motor.price, rel=0.08)
    small, large = parse_catalogue(f"{HEADER},price\nA,0.1,3,30,10\nB,0.5,24,30,".encode(), "")
    assert small.rated_torque == 1 and large.price == pytest.approx(10 * 8**0.3)


def space_of(robot, content, **given):
    given = {"search.design.catalogue": "motors.csv", "body.servo.motors": True} | given
    config = settings.apply(Config(), given)
    return DesignSpace(Design(robot, config.body, config.search, parse_catalogue(content, "")), "")


def test_a_design_takes_a_few_motors_whole_and_stays_within_its_mass():
    rows = [
        f"M{torque},{0.05 * torque**0.66:.4f},{torque},{30 + torque}" for torque in range(2, 12)
    ]
    space = space_of(DEMO, "\n".join([HEADER, *rows]).encode(), **{"search.design.alike": False})
    original = space.build(space.original)
    rng = np.random.default_rng(0)
    for genome in (space.sample(rng) for _ in range(30)):
        assert 1 <= len({gene for gene in genome.values() if isinstance(gene, str)}) <= 3
        assert space.keeps_budgets(genome) and space.genome(space.point(genome)) == pytest.approx(
            genome
        )
    genome = space.original | {"front_left_knee.motor": "M7"}
    body = space.build(genome)
    knee = body.model.joint("front_right_knee").id
    assert (joint_servos(body).torque[knee], joint_servos(body).speed[knee]) == (7, 37)
    assert body.mass - original.mass == pytest.approx(2 * (0.1806 - 0.058 * 5**0.66), rel=1e-3)


def test_an_mjcf_gets_a_catalogues_rotor_inertia_and_top_speed(tmp_path):
    content = f"{HEADER},rotor inertia\nA,0.3,12,25,0.004".encode()
    space = space_of("robot-0", content, **{"search.mass_budget": 5, "search.motor_budget": 5})
    genome = space.genome(space.point(space.original))
    space.write(genome, None, tmp_path / "robot.xml")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    assert model.dof_armature[6:] == pytest.approx(0.004)
    assert model.actuator_forcerange[:, 1] == pytest.approx(12)
    assert {
        fitted.at_joint.top_speed for fitted in space.bill(genome, space.build(genome)).values()
    } == {25}
