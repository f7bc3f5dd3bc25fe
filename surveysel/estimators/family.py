"""The families and links of generalised linear models, which come from statsmodels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from surveysel.core import checks
from surveysel.core.arrays import Array
from surveysel.core.errors import SurveyError, counted, listed

_CLASSES = {"gaussian": "Gaussian", "binomial": "Binomial", "poisson": "Poisson", "gamma": "Gamma"}
_ALIASES = {"quasibinomial": "binomial", "logistic": "binomial", "quasipoisson": "poisson"}
_CANONICAL = {("binomial", "Logit"), ("poisson", "Log")}


@dataclass(frozen=True)
class Family:
    """A family and its link. The linear model needs no `model`, and so no statsmodels."""

    name: str
    model: Any = None

    @classmethod
    def of(cls, family: Any) -> "Family":
        if isinstance(family, str):
            name = checks.choice(family, "family", [*_CLASSES, *_ALIASES])
            name = _ALIASES.get(name, name)
            return cls(name) if name == "gaussian" else cls(name, cls(name).statsmodels())
        family = family() if isinstance(family, type) else family
        name = type(family).__name__.lower()
        if name not in _CLASSES or not hasattr(family, "link"):
            raise SurveyError(
                f"family={type(family).__name__} is not supported. Choose from {listed(_CLASSES)}, "
                "by name or as a statsmodels family with any link."
            )
        linear = name == "gaussian" and type(family.link).__name__ == "Identity"
        return cls(name, None if linear else family)

    def statsmodels(self) -> Any:
        from statsmodels.genmod import families  # slow to import, so only on demand

        return getattr(families, _CLASSES[self.name])() if self.model is None else self.model

    def check_response(self, y: Array, label: str) -> None:
        rules = (
            {
                "binomial": (
                    (y >= 0) & (y <= 1),
                    f"from 0 to 1; write I({label} == value) to recode",
                ),
                "poisson": (y >= 0, "0 or more"),
                "gamma": (y > 0, "above 0"),
            }
            if self.name != "gaussian"
            else {}
        )
        if self.name in rules and not (good := rules[self.name][0]).all():
            raise SurveyError(
                f"The response {label} is {listed(np.unique(y[~good]), 3)} in "
                f"{counted((~good).sum(), 'row')}. For the {self.name} family it must be "
                f"{rules[self.name][1]}."
            )

    def start(self, y: Array, average: float) -> Array:
        """Give a linear predictor near the data, from which the search begins."""
        near = (y + 0.5) / 2 if self.name == "binomial" else (y + average) / 2
        if self.name != "binomial" and average >= 0:
            near = np.maximum(near, average / 4 or 0.1)
        eta: Array = self.model.link(near)
        return eta

    def mean(self, eta: Array) -> Array:
        mean: Array = eta if self.model is None else self.model.link.inverse(eta)
        return mean

    def slope(self, eta: Array) -> Array:
        slope: Array = (
            np.ones_like(eta) if self.model is None else self.model.link.inverse_deriv(eta)
        )
        return slope

    def scoring(self, eta: Array, y: Array) -> tuple[Array, Array | float]:
        """Give each row's score and information; NaN where the mean is impossible."""
        if self.model is None:
            return y - eta, 1.0
        mean = self.mean(eta)
        if (self.name, type(self.model.link).__name__) in _CANONICAL:
            return y - mean, mean * (1 - mean) if self.name == "binomial" else mean
        slope = self.slope(eta)
        ratio = slope / self.model.variance(mean)
        if self.name != "gaussian":
            ratio[(mean < 0) | (mean > (1 if self.name == "binomial" else np.inf))] = np.nan
        return (y - mean) * ratio, slope * ratio
