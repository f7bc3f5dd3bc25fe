"""The calibration solver: adjust weights as little as possible so that totals are met.

Each weight is multiplied by g(x'λ), where g depends on the distance, and Newton's
method finds λ.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from surveysel.core.arrays import Array, divide, dot
from surveysel.weighting.auxiliary import Auxiliary

_MOST_STEPS = 60
_CONVERGED = 1e-12
TOLERANCE = 1e-8  # a margin further than this from its target, relatively, is not met


@dataclass(frozen=True)
class Distance:
    name: str  # "linear", "raking", "logit" or "propensity"
    lower: float | None = None
    upper: float | None = None

    def adjustment(self, u: Array) -> tuple[Array, Array]:
        """Give g(u) and its derivative."""
        if self.name == "logit":
            assert self.lower is not None and self.upper is not None
            below, above = 1 - self.lower, self.upper - 1
            rate = (below + above) / (below * above)
            share = scipy.special.expit(rate * u + np.log(below / above))
            return self.lower + (below + above) * share, (below + above) * rate * share * (
                1 - share
            )
        slope = np.ones_like(u) if self.name == "linear" else np.exp(u)
        g = {"linear": u, "propensity": slope}[self.name] + 1 if self.name != "raking" else slope
        if self.lower is None and self.upper is None:
            return g, slope
        bounded = g.clip(self.lower or 0.0, self.upper or np.inf)
        # A trace of slope lets a cell leave its bound again.
        return bounded, np.where(bounded == g, slope, 1e-4)


def solve(
    auxiliary: Auxiliary, weights: Array, targets: Array, distance: Distance
) -> tuple[Array, Array]:
    """Give each row's adjustment, and each target's remaining relative error."""
    scale = np.abs(targets) + np.zeros((len(weights), 1))
    for j, x in enumerate(auxiliary.covariates, auxiliary.slices[-1].start):
        scale[:, j] += dot(np.abs(x), np.abs(weights))  # a covariate's total may be 0
    u = np.zeros(weights.shape)
    g, slope = distance.adjustment(u)
    stuck = np.zeros(len(weights), bool)
    with np.errstate(all="ignore"):
        for turn in range(_MOST_STEPS + 1):
            gap = targets - auxiliary.totals(weights * g)
            error = np.abs(divide(gap, scale))
            moving = (error.max(-1) > _CONVERGED) & ~stuck
            if turn == _MOST_STEPS or not moving.any():
                break
            direction = auxiliary.solver(weights * slope)(gap) * moving[:, None]
            step = np.where(weights != 0, auxiliary.combine(direction), 0)
            gain, pull = dot(direction, gap), weights * step
            for _ in range(50):
                new_g, slope = distance.adjustment(u + step)
                # Halve a step that lands far beyond the lowest point along its line.
                overshot = ~(dot(pull, new_g - g) <= 1.9 * np.abs(gain) + 1e-300) & (gain > 0)
                if not overshot.any():
                    break
                step[overshot] /= 2
            stuck |= ~(np.abs(new_g - g).max(-1) > 1e-14)
            u, g = u + step, new_g
    return g, error
