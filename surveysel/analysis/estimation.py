"""From a statistic on a sample to its standard errors, degrees of freedom and design effects."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from surveysel.core.arrays import CHUNK, Array, Batch, chunks, divide, dot
from surveysel.design.columns import Design
from surveysel.design.nesting import Nesting
from surveysel.efficiency.effects import EffectModel
from surveysel.estimators.estimand import Problem
from surveysel.estimators.statistic import Fit, Statistic
from surveysel.variance.bias_reduced import reduce_bias
from surveysel.variance.intervals import p_value, t_quantile
from surveysel.variance.linearised import Lineariser, Spread, covariance, variances
from surveysel.variance.replicated import replicate_spreads
from surveysel.variance.sample import WholeSample, below_replicates


@dataclass(frozen=True)
class Rules:
    """The user's choices about inference."""

    alpha: float = 0.05
    df: float | None = None
    single_unit: str = "error"
    bias_reduced: bool = False


@dataclass(frozen=True)
class Estimation:
    """Everything that one sample says about one problem."""

    design: Design
    problem: Problem
    rules: Rules

    def of(self, statistic: Statistic) -> "Estimation":
        """Turn to another statistic on the same rows."""
        return replace(self, problem=replace(self.problem, statistic=statistic))

    @cached_property
    def whole(self) -> WholeSample:
        return WholeSample(self.design, self.design.nesting, self.rules.single_unit)

    def groups(self) -> Iterator["Groups"]:
        if self.problem.groups.size == 1:
            yield self.only
        else:
            yield from (Groups(self, *batch) for batch in self.problem.batches(CHUNK))

    @cached_property
    def only(self) -> "Groups":
        """The group of a problem that has just one."""
        # A weak reference avoids a cycle, which would keep a large fit in memory.
        return Groups(weakref.proxy(self), *next(self.problem.batches(CHUNK)))

    @cached_property
    def replicated(self) -> list[Spread]:
        """By group: the spread of the replicates' estimates."""
        if self.problem.groups.size == 1:
            return replicate_spreads(self.design, [(self.only.fit, self.problem.rows)])
        fits = []
        for group in self.problem.separately():
            weights = self.design.weights if group.rows is None else self.design.weights[group.rows]
            fits.append((group.statistic.fit(weights[None]), group.rows))
        return replicate_spreads(self.design, fits)

    def columns(self) -> dict[str, Array]:
        """Give every result, as arrays of shape (groups, terms)."""
        shape = (self.problem.groups.size, len(self.problem.statistic.terms))
        columns: dict[str, Array] = {}
        for groups in self.groups():
            with np.errstate(all="ignore"):
                results = groups.columns()
            for name, values in results.items():
                columns.setdefault(name, np.empty(shape))[groups.members] = values
        return columns

    def covariance(self) -> tuple[Array, Array]:
        """Give the estimates of a problem with one group, and their covariance matrix."""
        return self.only.fit.estimate[0], covariance(self.only.spreads())


@dataclass(frozen=True)
class Groups:
    """Some of a problem's groups, fitted as one batch."""

    estimation: Estimation
    members: Array
    statistic: Statistic
    batch: Batch

    @property
    def design(self) -> Design:
        return self.estimation.design

    @cached_property
    def weights(self) -> Array:
        return self.batch.pad(self.batch.select(self.design.weights))

    @cached_property
    def fit(self) -> Fit:
        return self.statistic.fit(self.weights)

    @cached_property
    def nesting(self) -> Nesting:
        return self.design.nesting.take(self.batch)

    @cached_property
    def model(self) -> EffectModel:
        return EffectModel(self.nesting, self.batch, self.weights)

    @cached_property
    def lineariser(self) -> Lineariser:
        return Lineariser(self.nesting, self.estimation.rules.single_unit)

    def degrees_of_freedom(self, lost: int = 0) -> Array:
        """By group: the design's degrees of freedom, less those that a model has used."""
        rules, replicates = self.estimation.rules, self.design.recipe.replicates
        if rules.df is not None:
            return np.full(len(self.members), rules.df)
        if replicates and replicates.df is not None:
            return np.full(len(self.members), max(replicates.df - lost, 0))
        return np.asarray(self.nesting.degrees_of_freedom() - lost).clip(0)

    def _influence(self) -> tuple[Array, Array]:
        """Give the influence values, and each estimate's degrees of freedom."""
        rules, influence = self.estimation.rules, self.fit.influence()
        df = self.degrees_of_freedom(self.statistic.lost_df)[:, None]
        if rules.bias_reduced:
            units = self.nesting.levels[0].units
            influence, own = reduce_bias(self.fit, influence, self.weights, self.batch, units)
            df = df if rules.df else np.minimum(own, self.degrees_of_freedom()[:, None])
        return influence, np.broadcast_to(df, self.fit.estimate.shape)

    def spreads(self) -> list[Spread]:
        """Give the parts of the variance of a single group."""
        influence = self._influence()[0][:, 0]
        spreads: list[Spread] = []
        for terms in chunks(len(influence), self.design.length):
            parts = self._linearised_spreads(influence[terms])
            spreads = spreads or _with_room_for_all_terms(parts, influence)
            for spread, part in zip(spreads, parts, strict=True):
                spread.deviations[terms] = part.deviations
        return spreads + (self.estimation.replicated if self.design.recipe.replicates else [])

    def _linearised_spreads(self, influence: Array) -> list[Spread]:
        whole = self.estimation.whole
        if self.design.steps:
            lineariser = whole.lineariser
            scores, added = whole.scores(whole.widen(influence, self.batch.rows))
        else:
            lineariser, scores = self.lineariser, influence * self.weights
            added = below_replicates(self.design, self.nesting, scores)
        return added if self.design.recipe.replicates else [*added, *lineariser.spreads(scores)]

    def columns(self) -> dict[str, Array]:
        influence, df = self._influence()
        parts = [
            self._measure(influence[terms]) for terms in chunks(len(influence), self.weights.size)
        ]
        found = {name: np.concatenate([part[name] for part in parts]).T for name in parts[0]}
        variance = found.pop("linearised")
        if self.design.recipe.replicates:
            variance = np.concatenate(
                [variances([self.estimation.replicated[g]]) for g in self.members]
            )
        variance, fraction = variance + found.pop("added"), self._fraction()
        if not self.statistic.needs_scale:  # with no influence, replicates differ only by rounding
            variance = variance * (found["squares"] != 0)
        n = np.broadcast_to(self.batch.sets.counts[:, None], df.shape)
        se, low, high = self.fit.limits(
            np.sqrt(variance),
            t_quantile(df, self.estimation.rules.alpha),
            np.where(fraction[:, None] < 1 - 1e-9, n, np.inf),
        )
        baseline = self.model.srs_variance(found.pop("squares").T, fraction).T
        kish, sizes = self.model.kish[:, None], divide(found.pop("size_variance"), baseline)
        product = kish * found["deff_strata"] * found["deff_clusters"] * found["deff_calibration"]
        failed = self.fit.failure > 0
        results = {
            "estimate": self.fit.estimate,
            "se": se,
            "ci_low": low,
            "ci_high": high,
            "p_value": p_value(self.fit.estimate, se, df),
            "deff_predicted": np.where(baseline > 0, product + sizes, np.nan),
            "deff_empirical": divide(variance, baseline, np.nan),
            "deff_weights": kish,
            "deff_sizes": sizes,
            **found,
        }
        results = {name: np.where(failed, np.nan, values) for name, values in results.items()}
        culprits = failed if self.fit.culprits is None else self.fit.culprits
        # A total varies with its clusters' sizes, as if their rows were all alike.
        icc = np.nan_to_num(found["icc"], nan=1).max(-1).clip(float(self.statistic.is_total), 1)
        balance = {name: values[:, None] for name, values in self.model.balance(icc).items()}
        return {
            **results,
            "df": df,
            "n": n,
            "failure": self.fit.failure,
            "culprit": culprits,
            **balance,
        }

    def _fraction(self) -> Array:
        """Give the sampling fraction of the simple random baseline."""
        first, rows = self.design.nesting.levels[0], self.batch.sets.counts
        if first.population is None and not first.independent:
            return np.zeros(len(rows))
        fraction = rows * self.design.scale / self.model.total
        if self.design.recipe.weight is not None:
            # Declared weights may be on any scale. If it is plainly not the population's, use
            # the stages' sizes.
            implied = rows / self.batch.sets.sum(divide(1.0, self.nesting.row_fraction(), np.inf))
            far = (implied > 0) & (np.abs(np.log(fraction / implied)) > np.log(2))
            fraction = np.where(
                far | (fraction > 1 + 1e-9) | (not self.design.recipe.scaled), implied, fraction
            )
        return fraction.clip(max=1)

    def _measure(self, influence: Array) -> dict[str, Array]:
        """Give the variances and the model's factors for some terms, as (terms, batch)."""
        found = self._vary(influence)
        found["size_variance"] = np.zeros(found["squares"].shape)
        if self.statistic.is_total:
            # A total also varies with the weights' own sum, as when clusters differ in size.
            mean = dot(influence, self.weights) / self.model.total
            if self.design.steps:
                model = self._vary(influence - mean[..., None])
                found = found | {
                    name: model[name] for name in model if name not in ("linearised", "added")
                }
            found["size_variance"] = mean**2 * self._count_variance
        return found

    @cached_property
    def _count_variance(self) -> Array:
        return self._vary(np.ones((1, *self.weights.shape)))["linearised"]

    def _vary(self, influence: Array) -> dict[str, Array]:
        units, shape = self.nesting.levels[0].units, influence.shape[:2]
        residual, found = (
            influence,
            {"added": np.zeros(shape), "deff_calibration": np.ones(shape)},
        )
        if self.design.steps:
            residual, found = self._through_steps(influence)
        weighted = residual * self.weights
        scores = self.batch.unpad(weighted)
        totals = units.sum(scores)
        if not self.design.steps:
            found["linearised"] = variances(self.lineariser.spreads(scores, totals)).T
            found["added"] += variances(below_replicates(self.design, self.nesting, scores)).T
        return self.model.factors(residual, weighted, totals) | found

    def _through_steps(self, influence: Array) -> tuple[Array, dict[str, Array]]:
        """Give the residuals on each group's own rows, and the variances that go with them."""
        whole, inverse = self.estimation.whole, divide(1.0, self.design.weights)
        residual, shape = np.zeros(influence.shape), influence.shape[:2]
        linearised, added, left = np.zeros((3, *shape))
        counts, index = self.batch.sets.counts, self.batch.index
        rows = [slice(None) if index is None else index[g, :n] for g, n in enumerate(counts)]
        for block in chunks(left.size, self.design.length):
            lines = np.divmod(np.arange(block.start, block.stop), len(counts))
            wide = np.zeros((len(lines[0]), self.design.length))
            for line, k, g in zip(wide, *lines, strict=True):
                line[rows[g]] = influence[k, g, : counts[g]]
            scores, own = whole.scores(wide)
            linearised[lines] = variances(whole.lineariser.spreads(scores))[0]
            added[lines], values = variances(own).ravel(), scores * inverse
            left[lines] = dot(values, scores)
            for line, k, g in zip(values, *lines, strict=True):
                residual[k, g, : counts[g]] = line[rows[g]]
        squares = self.model.squares(influence)
        share = divide(left, squares, np.nan)
        return residual, {
            "linearised": linearised,
            "added": added,
            "squares": squares,
            "deff_calibration": np.where(share < 1e-15, 0, share),
        }


def _with_room_for_all_terms(parts: list[Spread], influence: Array) -> list[Spread]:
    """The largest part that fits takes the place of the influence values, as they are used up."""
    sizes = [len(part.coefficients) for part in parts]
    largest = max((size for size in sizes if size <= influence.shape[1]), default=None)
    reused = None if largest is None else sizes.index(largest)
    stores = (
        influence[:, :size] if k == reused else np.empty((len(influence), size))
        for k, size in enumerate(sizes)
    )
    return [part._replace(deviations=store) for part, store in zip(parts, stores, strict=True)]
