"""The targets of a calibration, read from a frame or from totals and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, counted, listed, show
from surveysel.core.labels import Cells, align, cells_of, values_for
from surveysel.design.columns import Design
from surveysel.design.recipe import StageRecipe
from surveysel.sampling.execute import Frame, census_of, check_population

_MERGE = (
    "Give both the same type, drop any row for the grand total, and merge each other such level "
    "with a similar one."
)


@dataclass(frozen=True)
class Targets:
    """What the weights must add up to: in each cell of each margin, then for each covariate."""

    cells: list[Cells]
    counts: list[Array]
    sums: dict[Name, float]
    shares: bool

    @property
    def vector(self) -> Array:
        return np.concatenate([*self.counts, list(self.sums.values())])

    def name(self, position: int) -> str:
        for cells in self.cells:
            if position < cells.rows.size:
                if not cells.names:
                    return "the population's size"
                return f"{listed(cells.names)} = {show(cells.labels()[position])}"
            position -= cells.rows.size
        return f"the total of {list(self.sums)[position]!r}"


def read_targets(
    sample: pd.DataFrame,
    margins: Sequence[tuple[Name, ...]],
    covariates: Sequence[Name],
    frame: "Frame | None",
    totals: Mapping[Any, Any] | None,
    design: Design,
) -> Targets:
    """Match targets to the sample's cells. `totals` is keyed by margin or by covariate."""
    cells = [cells_of(sample, dict.fromkeys(keys, "by"), "sample") for keys in margins]
    if totals is None:
        assert frame is not None
        counts, sums = _from_frame(frame, cells, covariates, design)
    else:
        counts = [
            values_for(totals[c.names], c.labels(), "totals", "sample", _MERGE) for c in cells
        ]
        sums = {name: _one_total(totals[name,], name) for name in covariates}
    for margin, values in zip(cells, counts, strict=True):
        if not values.all():
            raise SurveyError(
                f"totals is 0 for {listed(margin.labels()[values == 0])}, which the sample holds. "
                "Merge each such level with a similar one."
            )
    if not counts:
        return Targets(cells, counts, sums, False)
    grand = np.array([values.sum() for values in counts])
    respondents = int(np.count_nonzero(design.weights))
    about_100_units = design.recipe.scaled and 50 < design.weights.sum() < 200
    percentages = np.allclose(grand, 100, rtol=5e-3) and not about_100_units
    shares = totals is not None and bool(grand.max() < respondents or percentages)
    # Published shares are rounded, so they may miss 1 or 100 by a little.
    if np.ptp(grand) > (1e-2 if shares else 1e-9) * grand.max():
        each = ", ".join(f"{listed(c.names)} {g:,.10g}" for c, g in zip(cells, grand, strict=True))
        raise SurveyError(
            f"The margins add up to different totals: {each}. Scale them to one total."
        )
    if shares:
        _check_shares(grand[0], respondents, covariates)
        counts = [values / values.sum() for values in counts]
    return Targets(cells, counts, sums, shares)


def _check_shares(grand: float, respondents: int, covariates: Sequence[Name]) -> None:
    if covariates:
        raise SurveyError(
            f"totals add up to {grand:g}, so they are shares (the sample has "
            f"{counted(respondents, 'row')}), and cannot be combined with the total of "
            f"{listed(covariates)}. Give counts."
        )


def _one_total(value: object, name: Name) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise SurveyError(f"totals[{name!r}] must be a finite number, not {show(value)}.")
    return float(value)


def _from_frame(
    frame: Frame, cells: Sequence[Cells], covariates: Sequence[Name], design: Design
) -> tuple[list[Array], dict[Name, float]]:
    check_population(frame)
    keys = tuple(dict.fromkeys(name for margin in cells for name in margin.names))
    census = census_of(frame, [StageRecipe(strata=keys)], "by")
    distinct = 1 if any(stage.replace for stage in design.recipe.stages) else design.length
    if census.counts.sum() < max(distinct, 2):
        raise SurveyError(
            f"frame has {counted(census.counts.sum(), 'row')}, fewer than the sample, and must "
            "have one for each unit of the population. Pass a table of counts as "
            "totals=table.set_index(keys)[count]."
        )
    counts = []
    for margin in cells:
        if not margin.names:
            counts.append(census.counts.sum(keepdims=True) * 1.0)
            continue
        known = census.cells.crossing(margin.names)
        found = align(known.labels(), margin.labels(), "the frame", "the sample", _MERGE)
        counts.append(known.rows.sum(census.counts)[found])
    return counts, {name: float(census.moments(name, "by").total.sum()) for name in covariates}


def is_covariate(sample: pd.DataFrame, name: Name, totals: Mapping[Any, Any] | None) -> bool:
    """Tell a column with one total from a column with a count for each level."""
    series = checks.column(sample, name, "by", "sample")
    if totals is not None:
        return not isinstance(totals[name,], Mapping | pd.Series | pd.DataFrame)
    if series.dtype == object:
        series = series.infer_objects()
    return series.dtype.kind in "fiu"
