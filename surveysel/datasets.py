"""Built-in populations, generated from a seed. Nothing in them is real."""

import numpy as np
import pandas as pd

from surveysel.core.checks import whole_number
from surveysel.core.random import Seed, stream

_SCHOOLS, _DISTRICTS = 6000, 400
_REGIONS = ["Coast", "Hills", "Lakes", "Plains"]
_LEVELS = ["elementary", "middle", "high"]


def t1(n: int = 4000, *, seed: Seed = 0) -> pd.DataFrame:
    """Generate a population with a known linear model.

    ``log_y = 1 + 0.8 z1 - 0.5 z2 + 0.3 z3 + e``, where the z are standard normal with
    each pair correlated 0.3, and e is normal with standard deviation 0.6.

    Parameters
    ----------
    n : int
        Number of rows.
    seed : int or Generator
        Chooses the population.

    Returns
    -------
    DataFrame
        Columns z1, z2, z3, log_y and y.

    Examples
    --------
    >>> ss.datasets.t1(100).columns.tolist()
    ['z1', 'z2', 'z3', 'log_y', 'y']
    """
    common, *own, error = stream(seed, "t1").standard_normal((5, whole_number(n, "n")))
    z1, z2, z3 = np.sqrt(0.3) * common + np.sqrt(0.7) * np.array(own)
    log_y = 1 + 0.8 * z1 - 0.5 * z2 + 0.3 * z3 + 0.6 * error
    return pd.DataFrame({"z1": z1, "z2": z2, "z3": z3, "log_y": log_y, "y": np.exp(log_y)})


def schools(*, seed: Seed = 0) -> pd.DataFrame:
    """Generate 6,000 synthetic schools, in 400 districts of unequal size and 4 regions.

    Parameters
    ----------
    seed : int or Generator
        Chooses the population.

    Returns
    -------
    DataFrame
        `region`, `district` and `school` (identifiers); `level` (text); `enrolment` and
        `teachers` (counts); `poverty` and `learners` (percentages of pupils who are poor,
        and who are learning the language); `last_score` and `score` (test results); and
        `award` (boolean). Schools in a district resemble each other.

    Examples
    --------
    >>> schools = ss.datasets.schools()
    >>> len(schools), schools["district"].nunique()
    (6000, 400)
    """
    rng = stream(seed, "schools")
    pull = rng.lognormal(0, 0.8, _DISTRICTS)
    sizes = 2 + rng.multinomial(_SCHOOLS - 2 * _DISTRICTS, pull / pull.sum())
    district = np.repeat(np.arange(_DISTRICTS), sizes)
    region = np.sort(rng.choice(4, _DISTRICTS, p=[0.35, 0.15, 0.2, 0.3]))[district]
    level = rng.choice(3, _SCHOOLS, p=[0.65, 0.2, 0.15])

    def noise(between: float, within: float) -> np.ndarray:
        return rng.normal(0, between, _DISTRICTS)[district] + rng.normal(0, within, _SCHOOLS)

    hardship = np.array([-0.7, 0.6, -0.2, 0.3])[region] + noise(0.8, 0.8)
    poverty = np.round(100 / (1 + np.exp(-hardship)))
    learners = np.round(100 / (1 + np.exp(1.6 - 0.6 * hardship - noise(0.5, 0.6))))
    enrolment = np.round(np.array([380, 720, 1250])[level] * np.exp(noise(0.2, 0.35)))
    standing = 820 - 2.9 * poverty - 0.9 * learners - np.array([0, 35, 80])[level] + noise(25, 38)
    gain = 15 + noise(6, 20)
    return pd.DataFrame(
        {
            "region": np.array(_REGIONS)[region],
            "district": [f"D{number + 1:03}" for number in district],
            "school": np.arange(1, _SCHOOLS + 1),
            "level": np.array(_LEVELS)[level],
            "enrolment": enrolment.astype(int),
            "teachers": 1 + rng.poisson(enrolment / 21),
            "poverty": poverty.astype(int),
            "learners": learners.astype(int),
            "last_score": np.round(standing - gain).astype(int),
            "score": np.round(standing).astype(int),
            "award": gain + 0.2 * (50 - poverty) + rng.normal(0, 10, _SCHOOLS) > 22,
        }
    )
