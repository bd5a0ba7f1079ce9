"""How well the logs pin each parameter down, and which they do not."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._model.actuator import BACKLASH, COULOMB, LOAD, OFFSET, STRIBECK, TERMS, VISCOUS
from armtrim_learn._identification.equations import FOLDS, OWN, Choice, Equations
from armtrim_learn._identification.fit import Fit

EVIDENCE_S = 0.3  # how long the model's errors stay alike, as far as intervals go
MAX_PRIOR_SHARE = 0.7  # a parameter whose prior deviation shrinks less is not identifiable
MIN_ROWS_EACH_WAY = 5
_COVERAGE = 2.0


@dataclass(frozen=True, eq=False)
class Intervals:
    """Half-widths at about 95 %; infinite for what is not identifiable."""

    terms: Array  # (n, TERMS)
    delay_s: Array  # (n,)
    mass_kg: Array  # (bodies,)
    inertial_combinations: int  # how many combinations of the inertial parameters the logs show
    one_way: Mask  # (n,)


def intervals(
    fit: Fit, equations: Equations, choice: Choice, backlash_error: Array, delay_error_s: Array
) -> Intervals:
    """The wider of the posterior, and the jackknife over folds, which also sees drift."""
    hessian, _, free = equations.system(replace(choice, evidence_s=EVIDENCE_S, inertia_pull=1.0))
    posterior = np.ones(equations.size)
    posterior[free] = np.sqrt(np.diag(np.linalg.inv(hessian[np.ix_(free, free)])))
    jackknife = np.sqrt(FOLDS - 1) * equations.leaving_out(choice).std(axis=0)
    width = np.where(posterior < MAX_PRIOR_SHARE, np.maximum(posterior, jackknife), np.inf)
    links, own = np.split(_COVERAGE * width, [equations.shared])
    terms = (own.reshape(-1, OWN) * fit.own_spread)[:, : len(TERMS)]
    terms[:, BACKLASH] = _COVERAGE * backlash_error
    ways = sum(
        (fit.moving & (sign * fit.velocity > 0)).sum(axis=0) >= MIN_ROWS_EACH_WAY
        for sign in (1, -1)
    )
    # One way, friction is an offset; with no motion, only its prior is left.
    terms[np.ix_(np.less(ways, 2), [COULOMB, LOAD, STRIBECK, OFFSET])] = np.inf
    terms[np.equal(ways, 0), VISCOUS:] = np.inf
    return Intervals(
        terms,
        _COVERAGE * delay_error_s,
        (links.reshape(-1, 10) * fit.inertia_spread)[:, 0],
        round(np.sum(1 - np.square(posterior[: equations.shared]))),
        np.equal(ways, 1),
    )
