"""The search for the wiring that best explains a recording, one mistake at a time."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from gnnpolicy.identification import fitting
from gnnpolicy.identification.equations import Equations, equations_of
from gnnpolicy.identification.fitting import Fit
from gnnpolicy.identification.intervals import Intervals, Motion
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.suspects import RIGHT_ANGLES, single_mistakes, suspects
from gnnpolicy.identification.trace import Trace
from gnnpolicy.identification.wiring import Fault, Wiring

BLOCKS = 10
"""Stretches of the recording that count as independent. Neighbouring intervals do not."""
MOST_ROUNDS = 12
LEAST_ZERO = 0.07  # rad; a smaller error is within what links' lengths and soft feet account for
LEAST_TURN = np.radians(4)
_PRICE = 0.5  # of a fault: the log-likelihood that it must gain in the mean interval
_LARGE_ZERO = 1.0  # rad; such a zero is rarer and costs half more, as does a fault on one side
# A fault below these costs three times as much, since errors of the model can mimic it.
_SLIGHT_ZERO = 0.15  # rad
_SLIGHT_TURN = np.radians(20)
_SURE = 2.0  # standard errors between blocks, by which a gain must lie above the price
_FIRST_LOOK = 24  # intervals
_SECOND_LOOK = 128
_ALWAYS_LOOKED_AT = 12  # suspects that get the second look, however badly the first went
_FINALISTS = 4
_PLAUSIBLE = (0.5, 1.15)  # motors' strengths
_FIRST_MOVE = 0.08  # rad, of a zero or of the IMU as it is refined


@dataclass(frozen=True)
class Explanation:
    """A wiring, with the motors that suit it."""

    wiring: Wiring
    equations: Equations
    fit: Fit
    costs: np.ndarray
    """Each interval's negative log-likelihood."""


@dataclass(frozen=True)
class Diagnosis:
    """What the search found."""

    best: Explanation
    rivals: list[Wiring]
    """Others that explain the recording about as well as one of the steps to `best` did."""
    untested: list[Wiring]
    """`best` with a further single mistake, which the recording would not have shown."""
    is_settled: bool
    """False if the search was still finding faults when it had to stop."""


def _concerns(wiring: Wiring, joints: Collection[int]) -> bool:
    """Whether each fault is a swap or a sign of these joints. At rest, some zero always fits."""
    return all(
        fault.kind in ("swap", "sign") and any(joint in joints for joint in fault.joints)
        for fault in wiring.faults()
    )


def _is_plausible(fit: Fit) -> bool:
    return _PLAUSIBLE[0] < fit.strength < _PLAUSIBLE[1]


def _price(wiring: Wiring) -> float:
    price = 0.0
    for fault in wiring.faults():
        zero = wiring.of(fault.side)[fault.joints[0]].zero if fault.kind == "zero" else 0.0
        rarities = (fault.side != "both") + (abs(zero) > _LARGE_ZERO)
        is_slight = 0 < abs(zero) < _SLIGHT_ZERO or (
            fault.kind == "imu" and np.linalg.norm(wiring.imu) < _SLIGHT_TURN
        )
        price += _PRICE * (max(len(fault.joints) - 1, 1) + rarities / 2 + 2 * is_slight)
    return price


def _score(explanation: Explanation) -> float:
    """Less is better."""
    return float(explanation.costs.mean()) + _price(explanation.wiring)


class Search:
    """Tries wirings on one recording."""

    def __init__(self, rig: Rig, trace: Trace, intervals: Intervals) -> None:
        self._rig = rig
        self._trace = trace
        self._intervals = intervals
        self._blocks = intervals.blocks(BLOCKS)

    def run(self, only: Collection[int]) -> Diagnosis:
        """Take the best suspect for as long as one is surely better.

        If `only` has any joints, the others are not suspected.
        """
        sound = Wiring.sound(len(self._rig.names))
        sample = sound.corrected(self._trace, self._intervals.first)
        best = self.explain(sound)
        rivals: list[tuple[Wiring, Wiring]] = []
        for _ in range(MOST_ROUNDS):
            # A large fault drags the fit to absurd motors, with which no wiring looks good.
            start = best.fit
            if not _is_plausible(start):
                start = fitting.with_file_motors(self._rig, start)
            wirings = suspects(self._rig, sample, best.wiring)
            if only:
                wirings = [wiring for wiring in wirings if _concerns(wiring, only)]
            gains = self._screen(best.wiring, start, wirings)
            ranked = sorted(gains, key=lambda suspect: _price(suspect) - gains[suspect])
            # A zero's first guess may be far off, and still lead to a gain.
            hopeful = [suspect for suspect in ranked[:_FINALISTS] if gains[suspect] > -_PRICE]
            finalists = [self._develop(suspect, start) for suspect in hopeful]
            # No finalist may win only because its motors were fitted for longer.
            refits = [self.explain(best.wiring, finalist.fit) for finalist in finalists]
            best = min([best, *refits], key=_score)
            better = [finalist for finalist in finalists if self._beats(finalist, best)]
            if not better:
                mistakes = single_mistakes(self._rig, best.wiring)
                untested = [
                    wiring
                    for wiring in mistakes
                    if -gains.get(wiring, 0) < _price(wiring) - _price(best.wiring) + _PRICE
                ]
                return Diagnosis(best, self._standing(rivals, best), untested, True)
            best = min(better, key=_score)
            rivals += [(best.wiring, rival.wiring) for rival in better if self._ties(rival, best)]
            best = min(best, self._develop(best.wiring, best.fit), key=_score)
        return Diagnosis(best, self._standing(rivals, best), [], False)

    def explain(self, wiring: Wiring, start: Fit | None = None) -> Explanation:
        """Fit the motors to a wiring."""
        equations = self._equations(wiring, len(self._intervals))
        fit = start or fitting.first_fit(self._rig, equations)
        fit = fitting.refit(self._rig, equations, fit, rounds=3 if start else 8)
        return Explanation(wiring, equations, fit, fitting.judge(self._rig, equations, fit).costs)

    def _develop(self, wiring: Wiring, start: Fit) -> Explanation:
        """Fit the motors, then the wiring's angles, and then the motors again."""
        fit = fitting.refit(self._rig, self._equations(wiring, _SECOND_LOOK), start, rounds=3)
        return self.explain(self._refine(wiring, fit), fit)

    def _equations(self, wiring: Wiring, count: int) -> Equations:
        motion = Motion(self._rig, self._trace, self._intervals.head(count), wiring)
        return equations_of(self._rig, motion)

    def _costs(self, wiring: Wiring, fit: Fit, count: int) -> np.ndarray:
        return fitting.judge(self._rig, self._equations(wiring, count), fit).costs

    def _screen(self, holder: Wiring, fit: Fit, wirings: list[Wiring]) -> dict[Wiring, float]:
        """Return what each wiring gains in the mean interval, with the motors left as they are."""
        costs = self._costs(holder, fit, _SECOND_LOOK)
        gains = {}
        hopes = {}
        for wiring in wirings:
            changes = costs[:_FIRST_LOOK] - self._costs(wiring, fit, _FIRST_LOOK)
            gains[wiring] = float(changes.mean())
            hopes[wiring] = gains[wiring] + 2 * changes.std() / np.sqrt(len(changes))
        ranked = sorted(wirings, key=lambda wiring: -hopes[wiring])
        for rank, wiring in enumerate(ranked):
            if rank < _ALWAYS_LOOKED_AT or hopes[wiring] > max(-2 * _PRICE, gains[ranked[0]] / 2):
                changes = costs - self._costs(wiring, fit, _SECOND_LOOK)
                gains[wiring] = float(changes.mean())
        return gains

    def _refine(self, wiring: Wiring, fit: Fit) -> Wiring:
        """Move a wiring's zeros and its IMU to where they fit best. Drop those that end small."""
        zeros = [fault for fault in wiring.faults() if fault.kind == "zero"]
        angles = len(zeros) + 3 * any(wiring.imu)

        def moved(changes: np.ndarray) -> Wiring:
            result = wiring
            for fault, change in zip(zeros, changes, strict=False):
                result = result.shifted({fault.joints[0]: change}, fault.side)
            return result.turned(Rotation.from_rotvec(changes[-3:])) if any(wiring.imu) else result

        def cost(tried: Wiring) -> float:
            return float(self._costs(tried, fit, _SECOND_LOOK).mean())

        if not angles:
            return wiring
        simplex = np.vstack([np.zeros(angles), _FIRST_MOVE * np.eye(angles)])
        found = minimize(
            lambda changes: cost(moved(changes)),
            np.zeros(angles),
            method="Nelder-Mead",
            options={
                "initial_simplex": simplex,
                "xatol": 0.01,
                "fatol": 0.05,
                "maxfev": 20 * angles,
            },
        )
        refined = moved(found.x)
        for fault in zeros:
            if abs(refined.of(fault.side)[fault.joints[0]].zero) < LEAST_ZERO:
                refined = refined.without(fault)
        offsets = (RIGHT_ANGLES.inv() * Rotation.from_rotvec(refined.imu)).magnitude()
        nearest = RIGHT_ANGLES[int(offsets.argmin())].as_rotvec()
        square = replace(refined, imu=tuple(nearest.round(9).tolist()))
        is_square = offsets.min() < LEAST_TURN or cost(square) < cost(refined) + _PRICE
        return square if is_square else refined

    def _beats(self, challenger: Explanation, holder: Explanation) -> bool:
        """Whether other faults score better. A further one must do so beyond doubt."""
        if _same_faults(challenger.wiring, holder.wiring):
            return False
        gains = np.bincount(self._blocks, holder.costs - challenger.costs)
        doubt = _SURE * gains.std(ddof=1) * np.sqrt(BLOCKS) / len(self._blocks)
        is_dearer = _price(challenger.wiring) > _price(holder.wiring)
        return _score(challenger) + is_dearer * doubt < _score(holder)

    def _ties(self, rival: Explanation, winner: Explanation) -> bool:
        return _score(rival) < _score(winner) + _PRICE and not _same_faults(
            rival.wiring, winner.wiring
        )

    @staticmethod
    def _standing(rivals: list[tuple[Wiring, Wiring]], best: Explanation) -> list[Wiring]:
        """Return the rivals of those winners whose faults are in `best`, unless theirs are too."""
        found: set[Fault] = set(best.wiring.faults())
        return [
            rival
            for winner, rival in rivals
            if set(winner.faults()) <= found and not set(rival.faults()) <= found
        ]


def _same_faults(first: Wiring, second: Wiring) -> bool:
    return first.faults() == second.faults()
