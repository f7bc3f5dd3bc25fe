import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import surveysel as ss

PUBLIC = [getattr(ss, name) for name in ss.__all__] + [
    getattr(ss.plot, name) for name in ss.plot.__all__
]
FUNCTIONS = [f for f in [*PUBLIC, ss.datasets.t1, ss.datasets.schools] if inspect.isfunction(f)]


def test_the_tour_runs_cleanly_in_a_terminal():
    tour = subprocess.run(
        [sys.executable, "-m", "surveysel"], capture_output=True, text=True, check=True
    )
    assert "Warning" not in tour.stderr
    assert "var_ratio" in tour.stdout
    assert "kept by y" in tour.stdout
    assert max(map(len, tour.stdout.splitlines())) <= 88


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
def test_every_function_is_documented(function):
    parameters = function.__doc__.partition("Parameters")[2].partition("Returns")[0]
    assert all(name in parameters for name in inspect.signature(function).parameters)
    assert ">>>" in function.__doc__
    assert function.__name__ in (Path(__file__).parents[1] / "docs" / "api.md").read_text()


def test_t1_follows_its_model():
    frame, error = ss.datasets.t1(200_000, seed=1), 4 / np.sqrt(200_000)
    z = frame[["z1", "z2", "z3"]]
    assert_allclose(z.cov(), 0.3 + 0.7 * np.eye(3), atol=1.5 * error)
    noise = frame["log_y"] - 1 - z @ [0.8, -0.5, 0.3]
    assert_allclose([noise.mean(), noise.std(), *z.corrwith(noise)], [0, 0.6, 0, 0, 0], atol=error)
    assert_allclose(np.log(frame["y"]), frame["log_y"], atol=1e-12)
