"""Settings for all tests, and the names that docstring examples share."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import surveysel as ss

plt.switch_backend("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def schools():
    return ss.datasets.schools()


@pytest.fixture(autouse=True)
def _surroundings(request, schools):
    # A page of the manual must import what it uses, as its reader will have to.
    if isinstance(request.node, pytest.DoctestItem) and request.node.path.suffix == ".py":
        request.node.dtest.globs.update(np=np, pd=pd, ss=ss, schools=schools.copy())
    with pd.option_context("display.width", 200, "display.max_columns", 30):
        yield
    plt.close("all")
