"""The first look at a file sees the elements that an XML parser sees, on any version of Python."""

from xml.etree import ElementTree

import mujoco
import pytest
from urdf import arm, write

from gnnpolicy.robots.io.xml_scan import scan

HIDDEN = '<link name="hidden"/>'


@pytest.mark.parametrize(
    "comment", [f"<!-->{HIDDEN}-->", f"<!-- --!>{HIDDEN}-->", f"<!-- -- >{HIDDEN}-->"]
)
def test_a_comment_ends_where_mujoco_ends_it(comment):
    file = write(comment + arm())
    spec = mujoco.MjSpec.from_file(str(file))
    links = [link["name"] for link in scan(file.read_text()).find("link")]
    assert links == [body.name for body in spec.bodies[1:]]


@pytest.mark.parametrize(
    "text",
    [
        f"<![CDATA[ > ] ]>{HIDDEN}]]>",
        f"<?tool > {HIDDEN}?>",
        "<script><uri/><!-- </script> --></script><title><b/></title><plaintext></plaintext>",
    ],
)
def test_markup_that_html_reads_differently_is_read_as_xml(text):
    robot = f"<robot>{text}{arm()}</robot>"
    tags = [element.tag for element in ElementTree.fromstring(robot).iter()]
    assert [element.tag for element in scan(robot).walk()] == tags
