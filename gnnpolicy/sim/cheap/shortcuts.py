"""`Shortcuts`: how the model that a robot is trained in differs from its own."""

import copy
from dataclasses import dataclass

import mujoco
from mujoco import mjtDisableBit, mjtIntegrator, mjtJacobian

from gnnpolicy.robots.body import Body
from gnnpolicy.sim.cheap.primitives import matching_primitives, put_primitive


@dataclass(frozen=True)
class Shortcuts:
    """None of them changes an id, a name, or the size of an array. The default is to take none."""

    implicitfast: bool = False
    """One pass in each physics step, where RK4 makes four."""
    substeps: int = 0
    """The physics steps in a control step, or 0 for as many as the model itself takes."""
    primitives: bool = False
    """Primitives in place of the collision meshes that they match."""
    sparse_jacobian: bool = False
    no_sensors: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.substeps, int) or self.substeps < 0:
            raise ValueError(f"{self.substeps!r} is no number of physics steps")

    def __bool__(self) -> bool:
        return self != Shortcuts()

    def model_of(self, body: Body, dt: float) -> mujoco.MjModel:
        """Return a changed copy of a body's model, for a control period of `dt` seconds."""
        model = copy.copy(body.model)
        option = model.opt
        if self.implicitfast:
            option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
        if self.substeps:
            option.timestep = dt / self.substeps
        if self.primitives:
            for geom, shape in matching_primitives(body).items():
                put_primitive(model, geom, shape)
        if self.sparse_jacobian:
            option.jacobian = mjtJacobian.mjJAC_SPARSE
        if self.no_sensors:
            option.disableflags |= mjtDisableBit.mjDSBL_SENSOR.value
        return model

    def in_words(self, dt: float) -> list[str]:
        """Return a phrase for each one that is taken."""
        phrases = [
            (self.implicitfast, "implicitfast in place of RK4"),
            (self.substeps, f"a timestep of {dt / max(self.substeps, 1):.3g} s"),
            (self.primitives, "primitives in place of the meshes that they match"),
            (self.sparse_jacobian, "a sparse Jacobian"),
            (self.no_sensors, "no sensors"),
        ]
        return [phrase for is_taken, phrase in phrases if is_taken]


NO_SHORTCUTS = Shortcuts()
