"""What a user asked for, and that request set up on a sample or on its frame."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from surveysel.core.arrays import Array, Batch, Grouping, Runs, by_size
from surveysel.core.checks import Name
from surveysel.core.errors import SurveyError, counted, listed, warn
from surveysel.core.labels import combine, positions_in, warn_of_lookalikes
from surveysel.estimators.condition import Condition, Where, read_mask
from surveysel.estimators.derived import Domains
from surveysel.estimators.formula import Formula, Values, read_variables
from surveysel.estimators.statistic import Statistic
from surveysel.estimators.variables import Variable


@dataclass(frozen=True)
class Problem:
    """A statistic on the rows in use, which fall into one or more groups."""

    statistic: Statistic
    row_labels: pd.Index  # of the table
    rows: Array | None  # the rows in use; None for all
    groups: Grouping
    labels: pd.Index | None  # of the groups
    term_labels: pd.Index
    columns: Mapping[Name, Variable] = field(default_factory=dict)  # on all the table's rows

    @property
    def variables(self) -> dict[Name, Variable]:
        """The columns, on the rows in use."""
        return {name: variable.take(self.rows) for name, variable in self.columns.items()}

    @property
    def length(self) -> int:
        return len(self.row_labels)

    def index(self) -> pd.Index:
        """Label the results: by group, then by term."""
        terms = self.term_labels
        if self.labels is None:
            return terms
        outer = self.labels.repeat(len(terms))
        inner = terms[np.tile(np.arange(len(terms)), len(self.labels))]
        keys = [
            part.get_level_values(k).infer_objects()
            for part in (outer, inner)
            for k in range(part.nlevels)
        ]
        codes, levels = zip(*(key.factorize() for key in keys), strict=True)
        return pd.MultiIndex(
            levels, codes, names=[key.name for key in keys], verify_integrity=False
        )

    def batches(self, budget: int) -> Iterator[tuple[Array, Statistic, Batch]]:
        """Fit groups of like size together; give the groups, their statistic and their rows."""
        if self.groups.size == 1:
            yield np.zeros(1, np.intp), self.statistic, Batch.of(self.groups.length, self.rows)
            return
        order = self.groups.order()
        for groups, places in by_size(Runs(self.groups.counts), budget):
            own = Batch(places.sets, places.select(order))
            rows = own if self.rows is None else Batch(own.sets, own.select(self.rows))
            yield groups, self.statistic.take(own.index), rows

    def separately(self) -> Iterator["Problem"]:
        """Make each group a problem of its own."""
        if self.labels is None:
            yield self
            return
        for own in self.groups.split():
            yield replace(
                self,
                statistic=self.statistic.take(own[None]),
                rows=own if self.rows is None else self.rows[own],
                groups=Runs.single(len(own)),
                labels=None,
            )

    def member(self) -> Array:
        """By row of the table: its group, or -1."""
        if self.rows is None:
            return self.groups.codes
        member = np.full(self.length, -1)
        member[self.rows] = self.groups.codes
        return member

    def joint(self) -> Statistic:
        """Give all the groups' estimates as one statistic, on every row of the table."""
        statistic = self.statistic
        if self.rows is not None:
            place = np.zeros(self.length, np.intp)
            place[self.rows] = np.arange(len(self.rows))
            statistic = statistic.take(place[None])
        elif self.groups.size == 1:
            return statistic
        return Domains([statistic] * self.groups.size, self.member()[None])

    def pooled(self, wrap: Callable[[Statistic], Statistic], labels: pd.Index) -> "Problem":
        """Replace the groups by one statistic that is a function of them all."""
        statistic = self.statistic
        if self.groups.size > 1:
            statistic = Domains([statistic] * self.groups.size, self.groups.codes[None])
        one = Runs.single(self.groups.length)
        return replace(self, statistic=wrap(statistic), groups=one, labels=None, term_labels=labels)


@dataclass
class Estimand:
    """A request. Setting it up first fixes its levels, groups and state; later it reuses them."""

    formula: Formula
    build: Callable[[Values, int], Statistic]
    by: tuple[Name, ...] = ()
    where: "Where | Condition" = None
    label_terms: Callable[[], pd.Index] | None = None
    finish: Callable[[Problem], Problem] | None = None
    warn_of_gaps: bool = False  # about rows with a missing value
    whole_levels: bool = False  # a row with a level not seen before cannot be used
    _first: Problem | None = None

    @property
    def columns(self) -> list[Name]:
        return list(dict.fromkeys([*self.formula.columns, *self.by]))

    def set_up(self, data: pd.DataFrame, weights: Array | None, table: str = "data") -> Problem:
        """Prepare the statistic on a table's rows of positive weight."""
        variables, wanted, used = self._rows(data, weights, table)
        problem = self._on(data.index, used, variables)
        if problem is None:
            raise SurveyError(_why_empty(self.where, wanted, variables, table))
        if self.warn_of_gaps and weights is not None and (used != wanted).any():
            gaps = [name for name, v in variables.items() if (v.missing & wanted).any()]
            warn(
                f"{listed(gaps)} is missing in {counted((used != wanted).sum(), 'row')}, so this "
                "is a total over fewer units than the population has. See adjust_nonresponse()."
            )
        self._first = self._first or problem
        return self.finish(problem) if self.finish else problem

    def on_part(self, part: pd.DataFrame) -> Problem | None:
        """Prepare the statistic on a part of a frame, which may have no rows in use."""
        variables, _, used = self._rows(part, None, "frame")
        return self._on(part.index, used, variables)

    def _rows(
        self, data: pd.DataFrame, weights: Array | None, table: str
    ) -> tuple[dict[Name, Variable], Array, Array]:
        """Read the columns; mark the rows that are wanted, and those that are also complete."""
        variables = read_variables(data, self.formula.columns, "formula", table)
        variables |= read_variables(data, self.by, "by", table)
        wanted = self._subpopulation(data, table)
        if weights is not None:
            wanted &= weights > 0
        used = wanted.copy()
        for variable in variables.values():
            used &= ~variable.missing
        return variables, wanted, used

    def _on(
        self, row_labels: pd.Index, used: Array, whole: Mapping[Name, Variable]
    ) -> Problem | None:
        if not used.any():
            return None
        first, rows = self._first, None if used.all() else np.flatnonzero(used)
        variables = {name: variable.take(rows) for name, variable in whole.items()}
        length = len(used) if rows is None else len(rows)
        values = {
            f: f.apply(variables) if first else f.learn(variables) for f in self.formula.factors
        }
        cells = combine(self.by, [variables[name].categories() for name in self.by], length)
        groups, labels = cells.rows, cells.labels() if self.by else None
        if first is None:
            for name, levels in zip(self.by, cells.levels, strict=True):
                warn_of_lookalikes(levels, name)
        else:
            known = np.ones(length, bool)
            if labels is not None and first.labels is not None:
                codes = groups.spread(positions_in(first.labels, labels))
                groups, labels, known = Grouping(codes, len(first.labels)), first.labels, codes >= 0
            for factor in values if self.whole_levels else ():
                if factor.levels is not None and (new := known & (values[factor] < 0)).any():
                    known &= ~new
                    warn(
                        f"{counted(new.sum(), 'row')} of the frame have a level of {factor.label} "
                        "that the sample lacks. The variance ratios leave them out."
                    )
            if not known.all():
                used = used.copy()
                used[used] = known
                return self._on(row_labels, used, whole)
        statistic = self.build(values, length)
        terms = self.label_terms() if self.label_terms else pd.Index(statistic.terms, name="term")
        return Problem(statistic, row_labels, rows, groups, labels, terms, whole)

    def _subpopulation(self, data: pd.DataFrame, table: str) -> Array:
        where = self.where
        if where is None:
            return np.ones(len(data), bool)
        if isinstance(where, Condition):
            return where(data, table)
        if callable(where):
            mask = where(data)
        elif table == "frame":
            raise SurveyError(
                "where= is a mask of the sample's rows, which says nothing about the frame's. "
                "Give a condition as text, such as 'age > 50'."
            )
        else:
            mask = where
        return read_mask(mask, data.index, "where")


def _why_empty(
    where: "Where | Condition", wanted: Array, variables: Mapping[Name, Variable], table: str
) -> str:
    if not wanted.any():
        condition = f"where={where.text!r}" if isinstance(where, Condition) else "where="
        return f"{condition} holds in no row of the {table}. Check its labels and their case."
    gaps = [name for name, variable in variables.items() if (variable.missing & wanted).any()]
    return f"Every row of the {table} in use lacks a value of {listed(gaps)}. Drop that variable."
