"""The `search.design` settings."""

from dataclasses import dataclass
from typing import Literal

from gnnpolicy.config.field import Bounds, setting


@dataclass(frozen=True)
class DesignConfig:
    """Which parameters of a legged robot may change. A pattern is a name with `*` for any text."""

    vary: tuple[str, ...] = setting(
        (),
        "patterns of the parameters to search, such as '*.length'; none is the usual set",
    )
    frozen: tuple[str, ...] = setting((), "patterns of the parameters to leave alone")
    tied: tuple[tuple[str, ...], ...] = setting(
        (), "groups of patterns that change by one factor, as in '*thigh.*,*calf.*'"
    )
    bounds: Bounds = setting(  # noqa: RUF009
        Bounds(),
        "lowest and highest values in real units, as in '*calf.length=0.15:0.3'",
    )
    alike: bool = setting(True, "legs that are built alike stay alike, from front to rear too")
    meshes: Literal["stretch", "keep"] = setting(
        "stretch", "whether a mesh stretches with its link, or keeps its shape"
    )
    catalogue: str = setting("", "a CSV file of motors to choose from, or robstride")
    motor_mass: float = setting(
        0.058, "kg of a motor of 1 N m; mass grows as torque to the power 0.66"
    )
