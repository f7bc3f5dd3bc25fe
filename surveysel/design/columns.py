"""A design in memory, and its stored form: the ``_`` columns of a sample."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from surveysel.core.arrays import Array, Grouping, Runs, Singletons, all_finite, renumber
from surveysel.core.checks import check_frame
from surveysel.core.errors import SurveyError, counted, listed
from surveysel.design.nesting import Level, Nesting
from surveysel.design.recipe import Recipe, StepRecipe
from surveysel.design.rescaling import rescaling

_RESERVED = re.compile(
    r"_(weight\d*|prob\d*|row|design|(stratum|unit|drawn|of|fraction)\d+|step\d+_\w+|rep_\w+)"
)
REPLICATE_PARTS = ("stratum", "unit", "drawn", "fraction", "prob")
# Probabilities are stored as whole numbers out of this, so that rounding a table spares them.
_WHOLE = 10**14
_PROBABILITIES = ("fraction", "prob")


@dataclass(frozen=True)
class Design:
    """A sample's design, in the order of the rows it was read from."""

    recipe: Recipe
    nesting: Nesting
    chain: tuple[Array, ...]  # the design weights, then the weights after each step
    steps: tuple[Mapping[str, Array], ...] = ()  # each step's cells and covariates
    replicates: Mapping[str, Array] = field(default_factory=dict)
    prob: Array | None = None
    row: Array | None = None  # each row's place in the original sample
    scale: float = 1.0  # what the user has multiplied `_weight` by

    @property
    def weights(self) -> Array:
        return self.chain[-1] if self.scale == 1 else self.chain[-1] * self.scale

    @property
    def length(self) -> int:
        return len(self.chain[0])

    def require_whole(self, need: str, remedy: str) -> None:
        """Refuse a filtered sample."""
        if self.length < self.recipe.rows:
            raise SurveyError(
                f"{need} needs the whole sample, but {self.recipe.rows - self.length:,} of its "
                f"{counted(self.recipe.rows, 'row')} have been filtered out. {remedy}"
            )


def step_parts(step: StepRecipe) -> list[str]:
    """Name the columns that a weighting step keeps."""
    covariates = range(len(step.covariates))
    return [
        *(f"cell{j}" for j in range(len(step.margins))),
        *(f"x{j}" for j in covariates),
        *(f"noise{j}" for j in covariates if step.source == "reference"),
        *(["responded"] if step.method == "nonresponse" else []),
    ]


def reserved_columns(data: pd.DataFrame) -> list[str]:
    """List the columns whose names belong to a design."""
    names = data.columns.tolist()
    return [name for name in names if isinstance(name, str) and _RESERVED.fullmatch(name)]


def rows_dropped(data: pd.DataFrame) -> int:
    """Count the rows that a filter has taken from a sample, if the data is one."""
    try:
        return max(_read_recipe(data, "data").rows - len(data), 0) if "_design" in data else 0
    except SurveyError:
        return 0


def without_design(data: pd.DataFrame) -> pd.DataFrame:
    reserved = reserved_columns(data)
    return data.drop(columns=reserved) if reserved else data


def attach(
    data: pd.DataFrame, design: Design, published: Mapping[str, "pd.Series[float]"] | None = None
) -> pd.DataFrame:
    """Return the data with the design in its columns, in place of any earlier one.

    Published replicate weights stay Series, which pandas shares until one is edited.
    """
    stages = dict(_stage_columns(design.nesting))
    optional = tuple(name for name in stages if not name.startswith(("_stratum", "_drawn")))
    recipe = replace(
        design.recipe, stored=optional, independent=design.nesting.levels[0].independent
    )
    recipe = recipe.stamped(design.chain[-1])
    columns: dict[str, Any] = {"_weight": design.weights.copy()}
    if design.prob is not None:
        columns["_prob"] = design.prob
    columns["_row"] = np.arange(len(data), dtype=np.int32) if design.row is None else design.row
    columns |= stages
    columns |= {f"_weight{k}": weights for k, weights in enumerate(design.chain)}
    for k, parts in enumerate(design.steps, 1):
        columns |= {f"_step{k}_{name}": _narrow(values) for name, values in parts.items()}
    if recipe.published:
        columns |= published or {f"_rep_{r}": data[f"_rep_{r}"] for r in design.replicates}
    else:
        columns |= {
            f"_rep_{name}": _packed(name, values) for name, values in design.replicates.items()
        }
    text = pd.Index([recipe.to_text()], dtype=object)
    columns["_design"] = pd.Categorical.from_codes(np.zeros(len(data), np.int8), text)
    # Views of the user's own columns are copied, so that no later edit reaches the design.
    owned = {k: v.copy() if getattr(v, "base", None) is not None else v for k, v in columns.items()}
    added = pd.DataFrame(owned, index=data.index, copy=False)
    return pd.concat([without_design(data), added], axis=1)


def _stage_columns(nesting: Nesting) -> Iterator[tuple[str, Array]]:
    for k, level in enumerate(nesting.levels, 1):
        by_stratum = {"stratum": np.arange(level.strata.size), "drawn": level.drawn}
        implied: Array | float = 0.0
        if level.population is not None:
            by_stratum["of"], implied = level.population, level.drawn / level.population
        if np.any(level.fraction != implied):
            by_stratum["fraction"] = level.fraction
        for name, values in by_stratum.items():
            yield f"_{name}{k}", level.row_strata.spread(_packed(name, values))
        if not isinstance(level.units, Singletons):
            yield f"_unit{k}", level.units.spread(_narrow(np.arange(level.units.size)))
        if level.prob is not None:
            yield f"_prob{k}", level.units.spread(_packed("prob", level.prob))


def _packed(name: str, values: Array) -> Array:
    return np.rint(values * _WHOLE).astype(np.int64) if name in _PROBABILITIES else _narrow(values)


def _narrow(values: Array) -> Array:
    if values.dtype.kind not in "iu":
        return values
    return values.astype(np.min_scalar_type(-int(values.max()) - 1))


def read_design(data: pd.DataFrame, argument: str = "data") -> Design:
    """Read a sample's design, and refuse whatever pandas operation has invalidated it."""
    recipe = _read_recipe(check_frame(data, argument), argument)

    def read(name: str) -> Array:
        return _stored(data, name)

    row = read("_row").astype(np.int32, copy=False)
    _refuse_duplicates(row, recipe)
    chain = tuple(
        read(f"_weight{k}").astype(float, copy=False) for k in range(len(recipe.steps) + 1)
    )
    steps = tuple(
        {part: read(f"_step{k}_{part}") for part in step_parts(step)}
        for k, step in enumerate(recipe.steps, 1)
    )
    replicates = {}
    if recipe.replicates:
        numbered = map(str, range(1, recipe.replicates.count + 1))
        parts = numbered if recipe.published else REPLICATE_PARTS
        replicates = {part: read(f"_rep_{part}") for part in parts}
        replicates |= {
            name: replicates[name] / _WHOLE for name in _PROBABILITIES if name in replicates
        }
    levels = tuple(_read_level(data, recipe, k) for k in range(1, len(recipe.stages) + 1))
    return Design(
        recipe,
        Nesting(levels, Runs.single(len(data))),
        chain,
        steps,
        replicates,
        prob=data["_prob"].to_numpy() if "_prob" in data.columns else None,
        row=row,
        scale=rescaling(read("_weight").astype(float, copy=False), chain[-1]),
    )


def _read_recipe(data: pd.DataFrame, argument: str) -> Recipe:
    if "_design" not in data.columns and not {"_row", "_weight", "_design_x"} & set(data.columns):
        raise SurveyError(
            f"{argument} has no survey design. Draw a sample, as with stratified_sample(), or "
            "describe data collected elsewhere with declare(data, weight=..., ...)."
        )
    texts = _lookup(data, "_design")
    values = texts.array.codes if isinstance(texts.dtype, pd.CategoricalDtype) else texts.array
    text = texts.array[0]
    if pd.isna(text) or texts.hasnans or not (values == values[0]).all():
        if strangers := texts.isna().sum():
            raise SurveyError(
                f"{argument} has {counted(strangers, 'row')} with no design, as after an outer "
                "merge or with empty rows. Drop them with .dropna(subset=['_design'])."
            )
        raise SurveyError(
            f"{argument} joins rows of {texts.nunique()} different samples, whose weights "
            "cannot be added. Analyse each alone, or describe the pooled design with declare()."
        )
    return Recipe.from_text(text)


def _lookup(data: pd.DataFrame, name: str) -> pd.Series:
    if name not in data.columns:
        renamed = " A merge with another sample renamed it." if f"{name}_x" in data else ""
        raise SurveyError(
            f"The sample has lost its design column {name!r}.{renamed} Keep every column that "
            "starts with '_' when you select, merge or save. Data of your own needs declare()."
        )
    values = data[name]
    if values.ndim > 1:
        raise SurveyError(f"The sample has two columns {name!r}. Join only one sample's design.")
    return values


def _stored(data: pd.DataFrame, name: str) -> Array:
    series = _lookup(data, name)
    if not (isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiub"):
        series = pd.to_numeric(series.astype(object), errors="coerce")
    values = series.to_numpy()
    if not all_finite(values):
        raise SurveyError(
            f"Design column {name!r} is not a finite number in "
            f"{counted((~np.isfinite(values)).sum(), 'row')}. Recode only your "
            "own columns, as in .replace({'answer': {9: None}}), on an unedited copy."
        )
    return values


def _refuse_duplicates(row: Array, recipe: Recipe) -> None:
    if row.min() < 0 or row.max() >= recipe.rows:
        raise SurveyError("Design column '_row' has been edited. Use an unedited copy.")
    if (row[1:] > row[:-1]).all():
        return
    repeated = np.flatnonzero(np.bincount(row) > 1)
    if len(repeated):
        raise SurveyError(
            f"The sample has duplicated rows (_row {listed(repeated, 3)}), as after concat, melt "
            "or a one-to-many merge. Keep one of each with .drop_duplicates('_row')."
        )


def _read_level(data: pd.DataFrame, recipe: Recipe, k: int) -> Level:
    def grouping(codes: Array) -> Grouping:
        return renumber(codes.astype(np.intp), int(codes.max()) + 1)[0]

    units: Grouping = Singletons(len(data))
    if f"_unit{k}" in recipe.stored:
        units = grouping(_stored(data, f"_unit{k}"))
    codes = units.pick(_stored(data, f"_stratum{k}"))
    strata = Runs.single(units.size) if codes.min() == codes.max() else grouping(codes)

    def by_stratum(name: str) -> Array:
        return strata.pick(units.pick(_stored(data, f"_{name}{k}")))

    drawn = by_stratum("drawn").astype(np.intp)
    population = by_stratum("of") if f"_of{k}" in recipe.stored else None
    if f"_fraction{k}" in recipe.stored:
        fraction = by_stratum("fraction") / _WHOLE
    else:
        fraction = np.zeros(strata.size) if population is None else drawn / population
    prob = units.pick(_stored(data, f"_prob{k}")) / _WHOLE if f"_prob{k}" in recipe.stored else None
    independent = k == 1 and recipe.independent
    return Level(units, strata, drawn, fraction, population, prob, independent)
