"""A stretched link's housings keep their shape, and its parts still meet."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnpolicy.robots.design.links import Part
from gnnpolicy.robots.design.stretch import Stretch

X = np.array([1.0, 0, 0])


def ends_after(part, kind, start, end, radius=0.02):
    """Return where the ends go of a shape that lies along x."""
    along_x = np.roll(np.eye(3), -1, axis=1)
    half_sizes = np.array([radius, radius, (end - start) / 2])
    centre, factors = part.shape(kind, (start + end) / 2 * X, along_x, half_sizes)
    assert factors[:2] == pytest.approx(1)
    return centre[0] + factors[2] * half_sizes[2] * np.array([-1, 1])


@given(st.floats(-0.33, 2), st.floats(0.05, 0.29), st.sampled_from(["box", "cylinder"]))
def test_a_bone_takes_up_all_the_change_between_its_housings(elongation, housing, kind):
    part = Part([Stretch(0 * X, X / 2, X, 1.0, elongation)])
    length = 1 + elongation
    assert ends_after(part, kind, -housing, housing) == pytest.approx([-housing, housing])
    assert ends_after(part, kind, housing, 1 - housing) == pytest.approx(
        [housing, length - housing]
    )
    assert ends_after(part, kind, 1 - housing, 1.1) == pytest.approx(
        [length - housing, length + 0.1]
    )
    assert np.ptp(ends_after(part, kind, 0.45, 0.55)) == pytest.approx(0.1)
