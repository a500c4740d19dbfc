"""Which shortcuts leave a robot's motion as it is."""

import math
from contextlib import suppress
from dataclasses import replace

import mujoco
import numpy as np
from mujoco import mjtIntegrator

from gnnpolicy.robots.body import Body
from gnnpolicy.sim.cheap.motion import Difference, Motion, control_steps
from gnnpolicy.sim.cheap.primitives import matching_primitives
from gnnpolicy.sim.cheap.shortcuts import Shortcuts

TOLERATED = Difference(error=0.06, energy=0.05, speeds=0.25)
TOLERATED_OF_INTEGRATOR = Difference(error=0.15, energy=0.12, speeds=0.25)
"""For implicitfast at the model's own timestep, which may be long.

Much of its error is that positions run half a timestep ahead of RK4's.
"""
LONGEST_TIMESTEP = 0.006
"""No timestep is lengthened beyond this, in s. A trained policy lands harder than the check."""
WORK = 1_500_000
"""For all of a run's checks: MuJoCo's passes, each times its degrees of freedom and constraints.

That takes about half a second. A clock would make the choice depend on the machine.
"""
_WORTHWHILE = 0.8  # of the original's passes, at most
_RK4_PASSES = 4
_SPARSE_FROM = 60  # constraints


class Chooser:
    """Checks one body after another, until the `WORK` is spent. Later ones keep their physics."""

    def __init__(self, is_read_by_user: bool) -> None:
        """The user's own code may read any sensor, or where a geom is. Those then stay."""
        self._is_read_by_user = is_read_by_user
        self._work_left = float(WORK)
        self.unchecked = 0
        """The bodies for which too little work was left."""

    def choose(self, body: Body, dt: float) -> Shortcuts:
        """Return the shortcuts for a body, in its scene, at a control period of `dt` seconds."""
        model = body.model
        chosen = Shortcuts(no_sensors=model.nsensor > 0 and not self._is_read_by_user)
        if not _can_be_checked(body):
            return chosen
        substeps = round(dt / model.opt.timestep)
        steppings = _cheaper_steppings(model, dt, chosen)
        has_primitives = not self._is_read_by_user and bool(matching_primitives(body))
        if not steppings and not has_primitives:
            return chosen
        passes = control_steps(dt) * _passes(model, substeps)
        if passes * model.nv > self._work_left:
            self.unchecked += 1
            return chosen
        with suppress(mujoco.FatalError):  # training says what is wrong with such a model
            motion = Motion(body, dt, substeps)
            self._work_left -= passes * (model.nv + motion.constraints)
            if not motion.is_sound:
                return chosen
            passing = (trial for trial in steppings if self._keeps(motion, body, dt, trial))
            chosen = next(passing, chosen)
            with_primitives = replace(chosen, primitives=True)
            if has_primitives and self._keeps(motion, body, dt, with_primitives):
                chosen = with_primitives
            # This changes only the order of sums, so it needs no check.
            if motion.constraints >= _SPARSE_FROM and not mujoco.mj_isSparse(model):
                chosen = replace(chosen, sparse_jacobian=True)
        return chosen

    def _keeps(self, motion: Motion, body: Body, dt: float, shortcuts: Shortcuts) -> bool:
        """Whether the shortcuts, all together, keep the original's motion."""
        model = shortcuts.model_of(body, dt)
        substeps = round(dt / model.opt.timestep)
        passes = control_steps(dt) * _passes(model, substeps)
        self._work_left -= passes * (model.nv + motion.constraints)
        difference = motion.compare(model, substeps)
        is_integrator_alone = shortcuts.implicitfast and not (
            shortcuts.substeps or shortcuts.primitives
        )
        limits = TOLERATED_OF_INTEGRATOR if is_integrator_alone else TOLERATED
        return bool(np.less_equal(difference, limits).all())


def _can_be_checked(body: Body) -> bool:
    """Whether random actions try all that the model holds.

    They seldom reach a loose object. A plugin, or a delay's buffer, may count physics steps.
    """
    model = body.model
    has_loose_objects = not np.isin(model.dof_bodyid, body.robot.bodies).all()
    return not (has_loose_objects or model.nflex or model.nplugin or model.nhistory)


def _cheaper_steppings(model: mujoco.MjModel, dt: float, base: Shortcuts) -> list[Shortcuts]:
    """Return the ways to cross a control step in fewer passes, in the order in which to try them.

    The model's own integrator comes first, the cheapest timestep first. A policy with quick
    feedback learns the errors of another integrator, and far less those of a longer timestep.
    """
    original = round(dt / model.opt.timestep)
    fewest = min(original, math.ceil(round(dt / _longest_timestep(model), 6)))
    counts = _substep_counts(fewest, _WORTHWHILE * original)
    steppings = [replace(base, substeps=count) for count in counts]
    if model.opt.integrator == mjtIntegrator.mjINT_RK4:
        for count in _substep_counts(original, _WORTHWHILE * _passes(model, original)):
            substeps = 0 if count == original else count
            steppings.append(replace(base, implicitfast=True, substeps=substeps))
    return steppings


def _substep_counts(fewest: int, most: float) -> list[int]:
    """Return numbers of physics steps, each about a third more than the one before."""
    counts = []
    count = fewest
    while count <= most:
        counts.append(count)
        count += max(1, count // 3)
    return counts


def _longest_timestep(model: mujoco.MjModel) -> float:
    """MuJoCo softens a constraint whose time constant is less than two timesteps."""
    solrefs = [model.geom_solref, model.pair_solref, model.jnt_solref, model.eq_solref]
    time_constants = np.concatenate([*solrefs, model.tendon_solref_lim])[:, 0]
    return float(np.min(time_constants[time_constants > 0] / 2, initial=LONGEST_TIMESTEP))


def _passes(model: mujoco.MjModel, substeps: int) -> int:
    """Return how often MuJoCo computes the dynamics in so many physics steps."""
    return substeps * (_RK4_PASSES if model.opt.integrator == mjtIntegrator.mjINT_RK4 else 1)
