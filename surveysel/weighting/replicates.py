"""Replicate weights.

A sample stores only where each row stands in its stratum. The weights follow from that
whenever they are needed, a few replicates at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from surveysel.core import checks
from surveysel.core.arrays import Array, Grouping, Runs, chunks, divide, renumber
from surveysel.core.errors import FitError, SurveyError, counted, warn
from surveysel.core.random import Seed, new_key, stream, uniform_at
from surveysel.design.columns import Design, attach, read_design
from surveysel.design.recipe import ReplicateRecipe
from surveysel.design.single import single_unit_error
from surveysel.weighting.apply import design_to_weight
from surveysel.weighting.chain import Chain
from surveysel.weighting.steps import Weights

MAX_REPLICATES = 50_000


def replicate(
    sample: pd.DataFrame,
    method: str,
    *,
    reps: int | None = None,
    rho: float | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Switch a sample's standard errors to replicate weights.

    Every weighting step, before or after this call, is redone in each replicate.

    Parameters
    ----------
    sample : DataFrame
        A whole sample.
    method : {"jackknife", "bootstrap", "brr", "fay"}
        Delete one first-stage unit at a time; Rao and Wu's rescaled bootstrap; or
        balanced half-samples, plain or softened, which need two units in every stratum.
    reps : int, optional
        The number of bootstrap replicates, 500 by default.
    rho : float, optional
        Fay's coefficient, 0.5 by default.
    seed : int or Generator, optional
        Makes the bootstrap repeatable.

    Returns
    -------
    DataFrame
        The sample. `replicate_weights` shows the weights themselves.

    Examples
    --------
    >>> sample = ss.cluster_sample(schools, "district", 30, seed=1)
    >>> linearised = ss.total("teachers", sample)["se"]
    >>> jackknifed = ss.total("teachers", ss.replicate(sample, "jackknife"))["se"]
    >>> np.allclose(linearised, jackknifed)
    True
    """
    design = design_to_weight(sample)
    method = checks.choice(method, "method", ("jackknife", "bootstrap", "brr", "fay"))
    for argument, value, user in (("reps", reps, "bootstrap"), ("rho", rho, "fay")):
        if value is not None and method != user:
            raise SurveyError(f"{argument}= applies only to method={user!r}, not {method!r}.")
    if design.recipe.published:
        raise SurveyError("The sample already has published replicate weights. Use it as it is.")
    key = new_key(stream(seed, method)) if method == "bootstrap" else 0
    return attach(sample, resampled(sample, design, method, reps, rho, key))


def resampled(
    sample: pd.DataFrame, design: Design, method: str, reps: int | None, rho: float | None, key: int
) -> Design:
    """Give the design its replicates."""
    parts, inflation = _places(sample, design)
    drawn = parts["drawn"][parts["prob"] < 1]
    units = int(np.max(parts["stratum"] + parts["drawn"], where=parts["prob"] < 1, initial=0))
    recipe = ReplicateRecipe(method, units, inflation)
    if method == "bootstrap":
        count = checks.whole_number(500 if reps is None else reps, "reps", 2)
        # Units of unequal probability swing half as far, which keeps their factors positive.
        unequal = np.abs(parts["prob"] - parts["fraction"]).max() > 1e-12
        rho = 0.5 if unequal and not design.nesting.levels[0].independent else 0
        recipe = ReplicateRecipe(
            method, count, inflation / (count * (1 - rho) ** 2), key=key, rho=rho
        )
    elif method != "jackknife":
        if design.nesting.levels[0].independent or (drawn != 2).any():
            raise SurveyError(
                f"method={method!r} needs exactly two units in every stratum, and this design "
                f"has up to {drawn.max():,}. Use 'jackknife' or 'bootstrap'."
            )
        rho = (
            checks.number_between(0.5 if rho is None else rho, "rho", 0, 1)
            if method == "fay"
            else 0
        )
        count = 2 ** (units // 2).bit_length()
        recipe = ReplicateRecipe(method, count, inflation / (count * (1 - rho) ** 2), rho=rho)
    if recipe.count > MAX_REPLICATES:
        raise SurveyError(
            f"This would make {recipe.count:,} replicates, above the limit of {MAX_REPLICATES:,}. "
            "Use method='bootstrap' with some hundreds of reps."
        )
    return replace(design, recipe=replace(design.recipe, replicates=recipe), replicates=parts)


def _places(sample: pd.DataFrame, design: Design) -> tuple[dict[str, Array], float]:
    """Find each row's resampled unit: its first one that was not taken with certainty."""
    first, rule = design.nesting.levels[0], design.recipe.single_unit
    lone = first.row_strata.spread(first.single)
    if lone.any() and (rule not in ("certainty", "average") or lone.all()):
        raise single_unit_error(
            sample, design, lone, "in declare() single_unit=", ("average", "certainty")
        )
    inflation = first.strata.size / (~first.single).sum() if rule == "average" else 1.0
    parts: dict[str, Array] = {
        name: np.zeros(design.length, np.intp) for name in ("stratum", "unit")
    }
    parts |= {"drawn": np.ones(design.length, np.intp)}
    parts |= {name: np.ones(design.length) for name in ("fraction", "prob")}
    waiting, placed = ~lone, 0
    for level in design.nesting.levels:
        prob = level.units.spread(level.unit_prob)
        rows = np.flatnonzero(waiting & (prob < 1))
        if not len(rows):
            continue
        units, old_units = renumber(level.units.codes[rows], level.units.size)
        strata, old_strata = renumber(level.strata.codes[old_units], level.strata.size)
        if not level.independent and (strata.counts == 1).any():
            raise SurveyError(
                "A unit taken with certainty holds only one sampled unit, which cannot be "
                "resampled. Use the sample without replicate()."
            )
        lined_up, rank = Runs(strata.counts), np.empty(units.size, np.intp)
        rank[strata.order()] = lined_up.ranks()
        by_stratum = {
            "stratum": placed + lined_up.member,
            "drawn": strata.counts,
            "fraction": level.fraction[old_strata],
        }
        for name, values in by_stratum.items():
            parts[name][rows] = units.spread(strata.spread(values))
        parts["unit"][rows], parts["prob"][rows] = units.spread(rank), prob[rows]
        waiting[rows], placed = False, placed + units.size
    parts["stratum"][waiting | lone] = placed
    return parts, inflation


@dataclass(frozen=True)
class Resampling:
    """Generates the factors by which replicates multiply each unit's weights.

    Units whose rows were filtered out keep their place, so a filter changes no factor.
    """

    design: Design

    @cached_property
    def _strata(self) -> tuple[Grouping, Array, Runs]:
        """Rows to strata, each stratum's first unit in the whole sample, and its units."""
        parts = self.design.replicates
        strata, offsets = renumber(parts["stratum"].astype(np.intp), self.design.recipe.rows + 1)
        return strata, offsets, Runs(strata.pick(parts["drawn"]).astype(np.intp))

    @cached_property
    def units(self) -> Grouping:
        strata, _, line = self._strata
        rank = self.design.replicates["unit"].astype(np.intp)
        return Grouping(strata.spread(line.member) + rank, line.length)

    @cached_property
    def _room(self) -> Array:
        """By unit: the finite-population correction."""
        (strata, _, line), parts = self._strata, self.design.replicates
        prob, present = np.zeros(line.length), self.units.counts > 0
        prob[self.units.codes] = parts["prob"]
        unseen = line.counts * strata.pick(parts["fraction"]) - line.sum(prob)
        average = divide(unseen, line.sum(~present)).clip(0, 1)
        room: Array = 1 - np.where(present, prob, line.spread(average))
        return room

    def factors(self, cost: int, budget: int) -> Iterator[tuple[Array, Array]]:
        """Give scales (replicates,) and factors (replicates, units), some replicates at a time."""
        recipe, (_, offsets, line) = self.design.recipe.replicates, self._strata
        assert recipe is not None and isinstance(recipe.scale, int | float)
        independent = self.design.nesting.levels[0].independent
        drawn, room = line.spread(line.counts), self._room
        rank = line.ranks()
        deleted = np.flatnonzero(room > 0)
        count = len(deleted) if recipe.method == "jackknife" else recipe.count
        for block in chunks(count, max(cost, 4 * line.length), budget):
            reps = np.arange(block.start, block.stop)[:, None]
            if recipe.method == "jackknife":
                unit = deleted[block]
                kept = np.ones(len(unit)) if independent else 1 - 1 / drawn[unit]
                factors = np.where(line.codes == line.codes[unit, None], 1 / kept[:, None], 1.0)
                factors[np.arange(len(unit)), unit] = 0
                yield recipe.scale * room[unit] * kept, factors
                continue
            if recipe.method != "bootstrap":
                # Sylvester's Hadamard matrix: an entry's sign is the parity of shared bits.
                parity = np.bitwise_count(reps & line.spread(offsets // 2 + 1)) + rank
                swing = (1 - 2 * (parity % 2)) * np.sqrt(line.spread(line.sum(room) / line.counts))
            elif independent:
                places = reps * self.design.recipe.rows + line.spread(offsets) + rank
                swing = np.where(uniform_at(recipe.key, places) < 0.5, -1.0, 1.0) * np.sqrt(room)
            else:
                swing = self._resampled(recipe.key, reps) * divide(drawn, drawn - 1.0) - 1
                swing *= np.sqrt(room)
                if recipe.rho:  # unequal corrections must not move a stratum's sum of factors
                    remedy = "Select rows with where=, or use the jackknife."
                    self.design.require_whole("A bootstrap with unequal probabilities", remedy)
                    swing -= line.spread(line.sum(swing) / line.counts)
            yield np.full(len(reps), recipe.scale), 1 + (1 - recipe.rho) * swing

    def _resampled(self, key: int, reps: Array) -> Array:
        """Count each unit among n - 1 draws with replacement from its stratum."""
        _, offsets, line = self._strata
        draws = Runs(line.counts - 1)
        places = np.arange(draws.length) + draws.spread(offsets - draws.member)
        sizes, starts = draws.spread(line.counts), draws.spread(line.member)
        counts = np.empty((len(reps), line.length))
        for block in chunks(len(reps), line.length, 2**15):
            uniform = uniform_at(key, reps[block] * self.design.recipe.rows + places)
            picks = (uniform * sizes).astype(np.intp) + starts
            picks += line.length * np.arange(len(picks))[:, None]
            tally = np.bincount(picks.ravel(), minlength=len(picks) * line.length)
            counts[block] = tally.reshape(len(picks), -1)
        return counts


def replicates_of(design: Design, budget: int = 2**19) -> Iterator[tuple[Array, Array]]:
    """Give scales (replicates,) and final weights (replicates, rows), some at a time."""
    chain = Chain.of(design)
    for scales, base in _base_weights(design, budget):
        trace, failed = chain.forward(base)
        if failed.any():
            raise FitError(
                f"The weighting cannot be redone in {counted(failed.sum(), 'replicate')} or more: "
                "a cell is empty there, or the bounds are too tight. Merge small cells, widen the "
                "bounds, or use the sample without replicate()."
            )
        yield scales, trace[-1].values if design.scale == 1 else trace[-1].values * design.scale


def _base_weights(design: Design, budget: int) -> Iterator[tuple[Array, Weights]]:
    recipe, base = design.recipe.replicates, design.chain[0]
    assert recipe is not None
    needs_copies = any(step.method == "trim" for step in design.recipe.steps)
    if recipe.published:
        columns, scales = (
            list(design.replicates.values()),
            np.broadcast_to(recipe.scale, recipe.count),
        )
        blocks = chunks(recipe.count, design.length, budget)
        sets = ((scales[block], _stacked(columns[block])) for block in blocks)
    else:
        resampling = Resampling(design)
        sets = (
            (s, _times(resampling.units.spread(f), base))
            for s, f in resampling.factors(design.length, budget)
        )
    for scale, weights in sets:
        yield scale, Weights(weights, divide(weights, base) if needs_copies else 1.0)


def _stacked(columns: list[Array]) -> Array:
    return np.asarray(columns[0][None] if len(columns) == 1 else columns, float)


def _times(factors: Array, weights: Array) -> Array:
    factors *= weights
    return factors


def replicate_weights(sample: pd.DataFrame) -> tuple[pd.DataFrame, "pd.Series[float]"]:
    """Write out a sample's replicate weights, for publication or for other software.

    Parameters
    ----------
    sample : DataFrame
        A whole sample with replicates.

    Returns
    -------
    weights : DataFrame
        One column a replicate, after all weighting steps, with the sample's index.
    scale : Series
        The multiplier of each replicate's squared deviation from the full estimate.

    Examples
    --------
    >>> sample = ss.replicate(ss.cluster_sample(schools, "district", 30, seed=1), "jackknife")
    >>> weights, scale = ss.replicate_weights(sample)
    >>> weights.shape[1], len(scale)
    (30, 30)
    """
    design = read_design(sample, "sample")
    if design.recipe.replicates is None:
        raise SurveyError("The sample has no replicates. Make them with replicate().")
    design.require_whole("replicate_weights()", "Write them out first, and filter after.")
    later = any(((reach > 0) & (reach < 1)).any() for reach in design.nesting.reaches)
    responding = any(step.method == "nonresponse" for step in design.recipe.steps)
    if not design.recipe.published and (
        later or (responding and design.nesting.row_fraction().any())
    ):
        warn(
            "These weights lack the variance of later stages and of nonresponse that the "
            "finite-population correction removes; standard errors here add it. For weights that "
            "stand alone, declare the sample without population sizes before replicate()."
        )
    count = design.recipe.replicates.count
    checks.check_size(count * design.length, "This table of weights", "Use fewer replicates.")
    sets = list(replicates_of(design))
    scales = np.concatenate([np.empty(0), *(scale for scale, _ in sets)])
    weights = np.concatenate([np.empty((0, design.length)), *(values for _, values in sets)])
    names = [f"rep{r + 1}" for r in range(len(scales))]
    return pd.DataFrame(weights.T, sample.index, names), pd.Series(scales, names, name="scale")
