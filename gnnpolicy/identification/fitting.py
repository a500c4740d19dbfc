"""How unlikely a recording is for given motors, and the motors for which it is likeliest.

Torques are counted as the drivers ask for them, and not as the motors give them. The equations
are then linear in all that is fitted but the latency, and the measured side has no unknown factor.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import lsq_linear
from scipy.special import logsumexp

from gnnpolicy.identification.equations import SLIDING, Equations
from gnnpolicy.identification.intervals import LONGEST_LATENCY
from gnnpolicy.identification.rig import ROOT_DOFS, Rig

SUPPORTS = ("floor", "rope", "stand", "floor and harness")
"""What may carry the robot in an interval. A stand, a harness or a hand may push it in any way."""
_ON_FLOOR = np.array([True, False, False, True])
# The usual forces and torques on the root under each, as shares of `_row_sizes`.
_HOLDING = np.array([[0] * 6, [0.05, 0.05, 2, 0.05, 0.05, 0.02], [2] * 6, [2] * 6])
_TAILS = 4  # degrees of freedom of Student's t, so that an impact or a spike counts for little
_TORQUE_ERROR = 0.05  # of each torque: motors of one type differ
_STICTION = 0.01  # of a motor's rating: what a joint at rest may hold by friction
_FIRST_NOISE = 0.01  # of a motor's rating, or of the robot's weight
_NOISE_RANGE = (5e-4, 0.1)
_AT_LIMIT = 0.04  # rad from the end of its range, within which a joint's stop may push
_FIRM = 0.2  # of a motor's rating: this much surely presses a joint on its stop, or lifts it off
_LATENCY_STEP = 0.001  # s, of the derivative
_LEAD = 0.005  # s, that the latency may be negative: a driver's discrete loop looks a little early
_LATENCY_GRID = np.arange(0, LONGEST_LATENCY, 0.01)
STRENGTH_RANGE = (0.3, 1.6)
_LIGHTEST_LOAD = -0.3  # of the robot's mass; a lighter trunk would stand in for a tether
_TRUNK_SPREAD = np.array([0.2, 0.05, 0.05, 0.05])  # how far `Equations.trunk` is expected to be off
_ROTOR_SPREAD = np.array([0.02, 0.005, 0.001])  # and `Rig.rotors`, per N m of a motor's rating
_LATENCY = 0
_WEAKNESS = 1
_TRUNK = slice(2, 6)
_ROTORS = slice(6, None)


@dataclass(frozen=True)
class Fit:
    """The fitted numbers."""

    values: np.ndarray
    """The latency, 1 / strength, the factors of `Equations.trunk`, and the dry friction, damping
    and rotor inertia of each type of motor. All from the third on are divided by the strength."""
    noise: np.ndarray
    """The usual error of each row of the equations."""

    @property
    def latency(self) -> float:
        """Seconds from reading the sensors until the motors act on the command."""
        return float(self.values[_LATENCY])

    @property
    def strength(self) -> float:
        """The share of the torque asked for that the motors give."""
        return float(1 / self.values[_WEAKNESS])

    @property
    def load(self) -> float:
        """What the trunk weighs more than in the file, as a share of the robot's mass."""
        return float(self.values[_TRUNK][0] * self.strength)

    @property
    def rotors(self) -> np.ndarray:
        """Dry friction in N m, damping in N m s and rotor inertia in kg m², `[3, types]`."""
        return self.values[_ROTORS].reshape(3, -1) * self.strength


class Judgement(NamedTuple):
    """How well a fit explains each interval."""

    costs: np.ndarray
    """Negative log-likelihoods, `[intervals]`."""
    is_on_floor: np.ndarray
    """Whether the likeliest of `SUPPORTS` has it on the floor, `[intervals]`."""
    factors: np.ndarray
    """The Cholesky factor of that support's covariance, `[intervals, rows, rows]`."""
    errors: np.ndarray
    """The equations' errors, divided by that factor, `[intervals, rows]`."""

    @property
    def weights(self) -> np.ndarray:
        """What each interval counts for in a least-squares step, `[intervals]`."""
        return (_TAILS + self.errors.shape[1]) / (_TAILS + np.vecdot(self.errors, self.errors))


def first_fit(rig: Rig, equations: Equations) -> Fit:
    """Return the file's motors, with the likeliest latency on a coarse grid."""
    fit = Fit(_file_values(rig), _FIRST_NOISE * _row_sizes(rig))
    fits = [replace(fit, values=np.r_[latency, fit.values[1:]]) for latency in _LATENCY_GRID]
    return min(fits, key=lambda tried: judge(rig, equations, tried).costs.sum())


def with_file_motors(rig: Rig, fit: Fit) -> Fit:
    """Return a fit that keeps only its latency and its noise."""
    return replace(fit, values=np.r_[fit.latency, _file_values(rig)[1:]])


def judge(rig: Rig, equations: Equations, fit: Fit) -> Judgement:
    """Weigh each interval's errors against what noise and outside forces can account for."""
    motion = equations.motion
    torque = motion.torque(fit.latency)
    rotors = fit.values[_ROTORS].reshape(3, -1) @ rig.motor_types
    errors = -fit.values[_WEAKNESS] * equations.rigid - equations.trunk @ fit.values[_TRUNK]
    joint_rows = slice(len(rig.root_dofs), None)
    errors[:, joint_rows] += torque - (rotors[:, None] * equations.rotors).sum(axis=0)

    position = motion.positions
    under = rig.low - position.min(axis=0)
    over = position.max(axis=0) - rig.high
    excess = np.maximum(under, over)
    push = np.where(over > under, 1, -1) * torque / rig.rating
    is_on_stop = (excess > -_AT_LIMIT) & (push > -_FIRM)
    is_still = np.abs(motion.mean_speed) < SLIDING
    variances = np.tile(fit.noise**2, (len(errors), 1))
    variances[:, joint_rows] += (_TORQUE_ERROR * torque * ~is_on_stop) ** 2
    variances[:, joint_rows] += (_STICTION * is_still * rig.rating) ** 2
    unknown = (is_on_stop | ~rig.is_modelled) * rig.rating**2
    # A joint that is pressed on its stop does just as expected, whatever the stop's force.
    rebate = (push > _FIRM) * is_on_stop * np.log1p(unknown / variances[:, joint_rows]) / 2
    variances[:, joint_rows] += unknown
    covariances = _covariances(rig, equations, variances)

    factors = torch.linalg.cholesky(torch.from_numpy(covariances)).numpy()
    whitened = _whiten(factors, errors[..., None])[..., 0]
    costs = np.log(np.diagonal(factors, axis1=2, axis2=3)).sum(axis=2)
    costs += (_TAILS + errors.shape[1]) / 2 * np.log1p(np.vecdot(whitened, whitened) / _TAILS)
    beyond_limits = 2 * np.log1p(np.square(excess.clip(min=0) / (2 * _AT_LIMIT))).sum(axis=1)
    likeliest = (costs.argmin(axis=0), np.arange(len(errors)))
    return Judgement(
        beyond_limits - rebate.sum(axis=1) - logsumexp(-costs, axis=0),
        _ON_FLOOR[likeliest[0]] & rig.is_free,
        factors[likeliest],
        whitened[likeliest],
    )


def refit(rig: Rig, equations: Equations, fit: Fit, rounds: int) -> Fit:
    """Return a likelier fit, by rounds of reweighted least squares."""
    for _ in range(rounds):
        judgement = judge(rig, equations, fit)
        columns, measured = _linearised(rig, equations, fit, judgement)
        values = _solve(rig, columns, measured)
        fit = Fit(values, _new_noise(rig, fit, judgement))
    return fit


def jackknife(rig: Rig, equations: Equations, fit: Fit, blocks: np.ndarray) -> list[Fit]:
    """Return, for each block of intervals, the fit that the others give."""
    columns, measured = _linearised(rig, equations, fit, judge(rig, equations, fit))
    return [
        replace(fit, values=_solve(rig, columns[blocks != block], measured[blocks != block]))
        for block in np.unique(blocks)
    ]


def _covariances(rig: Rig, equations: Equations, variances: np.ndarray) -> np.ndarray:
    """Return the errors' covariance under each support, `[supports, intervals, rows, rows]`."""
    rows = np.arange(variances.shape[1])
    unsupported = equations.shaking.copy()
    unsupported[:, rows, rows] += variances
    if not rig.is_free:
        return unsupported[None]
    on_floor = unsupported + equations.floor
    covariances = np.array([on_floor if touches else unsupported for touches in _ON_FLOOR])
    root = rows[:ROOT_DOFS]
    covariances[:, :, root, root] += (_HOLDING[:, None] * _row_sizes(rig)[root]) ** 2
    return covariances


def _whiten(factors: np.ndarray, columns: np.ndarray) -> np.ndarray:
    tensors = map(torch.from_numpy, (factors, columns))
    return torch.linalg.solve_triangular(*tensors, upper=False).numpy()


def _linearised(
    rig: Rig, equations: Equations, fit: Fit, judgement: Judgement
) -> tuple[np.ndarray, np.ndarray]:
    """Return whitened columns, `[intervals, rows, values]`, and what their sum should match."""
    motion = equations.motion
    joint_rows = slice(len(rig.root_dofs), None)
    columns = np.zeros((*equations.rigid.shape, len(fit.values)))
    change = motion.torque(fit.latency - _LATENCY_STEP) - motion.torque(fit.latency + _LATENCY_STEP)
    columns[:, joint_rows, _LATENCY] = change / (2 * _LATENCY_STEP)
    columns[..., _WEAKNESS] = equations.rigid
    columns[..., _TRUNK] = equations.trunk
    by_type = np.einsum("knj,tj->njkt", equations.rotors, rig.motor_types)
    columns[:, joint_rows, _ROTORS] = by_type.reshape(*change.shape, -1)
    scale = np.sqrt(judgement.weights)[:, None]
    columns = scale[..., None] * _whiten(judgement.factors, columns)
    return columns, scale * judgement.errors + columns @ fit.values


def _solve(rig: Rig, columns: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Return the values of least squares. One that the motion does not show stays the file's."""
    ratings = rig.motor_types @ rig.rating / rig.motor_types.sum(axis=1)
    rotor_spreads = np.outer(_ROTOR_SPREAD, ratings).ravel()
    spreads = np.r_[LONGEST_LATENCY, 0.5, _TRUNK_SPREAD, rotor_spreads]
    scaled = columns.reshape(-1, len(spreads)) * spreads
    # These few rows have the same least squares as all the intervals' and the expectations'.
    factor = np.linalg.cholesky(scaled.T @ scaled + np.eye(len(spreads)))
    projected = scaled.T @ measured.ravel() + _file_values(rig) / spreads
    low = np.zeros(len(spreads))
    high = np.full(len(spreads), np.inf)
    low[_LATENCY] = -_LEAD
    high[_LATENCY] = LONGEST_LATENCY
    high[_WEAKNESS], low[_WEAKNESS] = np.reciprocal(STRENGTH_RANGE)
    low[_TRUNK] = [_LIGHTEST_LOAD, -np.inf, -np.inf, -np.inf]
    bounds = (low / spreads, high / spreads)
    return spreads * lsq_linear(factor.T, np.linalg.solve(factor, projected), bounds, "bvls").x


def _new_noise(rig: Rig, fit: Fit, judgement: Judgement) -> np.ndarray:
    """Scale each row's noise by the errors that it has, over those that it is expected to have."""
    inverses = _whiten(judgement.factors, np.eye(len(fit.noise)))
    pulls = np.einsum("nij,ni->nj", inverses, judgement.errors)
    found = judgement.weights @ np.square(pulls)
    expected = np.square(inverses).sum(axis=(0, 1))
    sizes = _row_sizes(rig)
    return (fit.noise * np.sqrt(found / expected)).clip(*np.outer(_NOISE_RANGE, sizes))


def _file_values(rig: Rig) -> np.ndarray:
    rotors = rig.rotors @ rig.motor_types.T / rig.motor_types.sum(axis=1)
    return np.r_[0.0, 1.0, np.zeros(len(_TRUNK_SPREAD)), rotors.ravel()]


def _row_sizes(rig: Rig) -> np.ndarray:
    """Return a force or a torque of the robot's size for each row."""
    root = rig.weight * np.repeat([1, rig.body.height / 2], 3)
    return np.r_[root[: len(rig.root_dofs)], rig.rating]
