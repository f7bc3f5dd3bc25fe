"""Published results for the population T1, and simulations of the selection tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binomtest

import surveysel as ss
from tests.helpers import any_warning, assert_mean

MODEL = "log_y ~ z1 + z2 + z3"
SEEDS = range(200)


def t1(n, seed):
    frame = ss.datasets.t1(n, seed=seed)
    on_y = expit(-2 * (frame["log_y"] - frame["log_y"].median()))
    return frame.assign(random=0.5, on_x=expit(2 * frame["z1"]), on_y=on_y)


def assert_published(values, published, digits):
    """The published figure is itself a rounded mean over 200 seeds."""
    error = np.std(values, ddof=1) * np.sqrt(1 / len(values) + 1 / 200)
    assert abs(np.mean(values) - published) < 4 * error + 0.5 * 10.0**-digits


def assert_rate(hits, rate):
    assert binomtest(int(np.sum(hits)), len(hits), rate).pvalue > 1e-3


def test_stratified_sampling_lowers_the_variance_of_the_mean():
    frame = ss.datasets.t1(100_000, seed=0)
    frame["quartile"] = pd.qcut(frame["z1"], 4, labels=False)
    sample = ss.stratified_sample(frame, "quartile", 200, seed=1)
    row = ss.compare_designs("log_y", frame, {"a": sample}, reps=10_000, seed=2).iloc[0]
    by_hand = frame.groupby("quartile")["log_y"].var().mean() / frame["log_y"].var()
    assert_allclose(row["var_ratio_predicted"], by_hand)
    assert round(row["var_ratio_predicted"], 2) == 0.59
    assert abs(row["var_ratio_empirical"] - row["var_ratio_predicted"]) < 3 * row["var_ratio_mcse"]


def test_selection_on_x_keeps_the_conditional_selection_on_y_biases_it():
    published = {"random": (0.802, 1.00), "on_x": (0.801, 1.45), "on_y": (0.670, 0.33)}
    for rule, (slope, mean) in published.items():
        samples = [ss.convenience_sample(t1(4000, seed), rule, seed=seed) for seed in SEEDS]
        slopes = [ss.regress(MODEL, sample).loc["z1", "estimate"] for sample in samples]
        assert_published(slopes, slope, 3)
        assert_published(
            [ss.mean("log_y", sample)["estimate"].item() for sample in samples], mean, 2
        )
    assert 7 < (0.8 - np.mean(slopes)) / np.std(slopes) < 11


@any_warning
def test_known_selection_probabilities_undo_selection_on_y():
    for n, seeds, slope, largest in ((4000, 200, 0.781, 64), (256_000, 40, 0.801, 478)):
        slopes, weights = [], []
        for seed in range(seeds):
            sample = ss.poisson_sample(t1(n, seed), "on_y", seed=seed)
            slopes.append(ss.regress(MODEL, sample).loc["z1", "estimate"])
            weights.append(ss.weight_summary(sample)["max"].item())
        assert_published(slopes, slope, 3)
        # Half the seeds should exceed the published median, which has its own error too.
        above = np.mean(np.array(weights) > largest)
        assert abs(above - 0.5) < 4 * np.sqrt(0.25 / seeds + 0.25 / 200)


@any_warning
def test_one_call_predicts_the_bias_of_each_kind_of_selection():
    frame = t1(4000, 0).eval("curved = log_y + 0.3 * z1 ** 2")
    designs = {rule: ss.convenience_sample(frame, rule, seed=1) for rule in ("on_x", "on_y")}
    biased = {"log_y": (True, True), MODEL: (False, True), "curved ~ z1 + z2 + z3": (True, True)}
    for formula, expected in biased.items():
        table = ss.compare_designs(formula, frame, designs, reps=400, seed=2)
        table = table.xs("log_y" if formula == "log_y" else "z1", level="term")
        assert tuple(table["bias_predicted"].abs() > 0.05) == expected
        gap = (table["bias_predicted"] - table["bias_empirical"]).abs()
        assert (gap < 4 * table["se_empirical"] / np.sqrt(400)).all()


def test_the_predicted_bias_is_the_fit_weighted_by_selection_times_the_final_weight():
    frame = t1(4000, 0).assign(band=lambda f: pd.qcut(f["z2"], 3, labels=False))
    sample = ss.poststratify(ss.convenience_sample(frame, "on_y", seed=1), "band", frame=frame)
    bands = frame.groupby("band")["on_y"]
    final = frame["on_y"] * bands.transform("size") / bands.transform("sum")
    by_hand = np.polyfit(frame["z1"], frame["log_y"], 1, w=np.sqrt(final)) - np.polyfit(
        frame["z1"], frame["log_y"], 1
    )
    table = ss.compare_designs("log_y ~ z1", frame, {"a": sample}, reps=0)
    assert_allclose(table["bias_predicted"], by_hand[::-1])


def test_rows_that_can_never_appear_are_reported_and_stay_in_the_bias():
    frame = ss.datasets.t1(4000).assign(s=lambda f: 0.5 * (f["log_y"].rank() > 1000))
    with pytest.warns(ss.SurveyWarning, match="25% of the frame's rows have probability 0"):
        sample = ss.poisson_sample(frame, "s", seed=1)
    with pytest.warns(ss.SurveyWarning, match="25%.*design 'claims'"):
        table = ss.compare_designs("log_y", frame, {"claims": sample}, reps=0)
    assert_allclose(
        table["bias_predicted"], frame.query("s > 0")["log_y"].mean() - frame["log_y"].mean()
    )
    assert "25%" in ss.datasheet(sample).facts["Probability sample"]


@any_warning
def test_selection_test_holds_its_level_under_selection_on_x_and_has_power_on_y():
    def p_values(rule, seeds):
        samples = (ss.poisson_sample(t1(4000, seed), rule, seed=seed) for seed in range(seeds))
        return pd.DataFrame([ss.selection_test(MODEL, sample)["p_value"] for sample in samples])

    null = p_values("on_x", 400)
    assert_rate(null["joint"] < 0.05, 0.05)
    assert_rate(null["z1"] < 0.05, 0.05)
    assert (p_values("on_y", 40)["joint"] < 0.05).mean() > 0.9


@any_warning
@pytest.mark.parametrize("against", ["frame", "reference"])
def test_intervals_after_propensity_weights_cover(against):
    frame = ss.datasets.t1(8000).assign(s=lambda f: expit(-1 + 0.7 * f["z1"] - 0.4 * f["z2"]))
    rows = []
    for seed in range(400):
        source = (
            frame if against == "frame" else ss.simple_random_sample(frame, 600, seed=1000 + seed)
        )
        sample = ss.convenience_sample(frame, "s", seed=seed)
        rows.append(ss.mean("log_y", ss.propensity_weights(sample, "z1 + z2", **{against: source})))
    table, truth = pd.concat(rows), frame["log_y"].mean()
    assert_mean(table["estimate"], truth)
    assert_rate((table["ci_low"] < truth) & (truth < table["ci_high"]), 0.95)
    weighted = ss.propensity_weights(sample, "z1 + z2", **{against: source})
    row = ss.compare_designs("log_y", frame, {"a": weighted}, baseline="a", reps=400, seed=1).iloc[
        0
    ]
    assert_allclose(
        row[["se_predicted", "se_empirical"]], table["estimate"].std(), rtol=4 / np.sqrt(400)
    )


def test_selection_by_cluster_widens_standard_errors_as_predicted(schools):
    designs = {
        "rows": ss.poisson_sample(schools, 0.3, seed=1),
        "districts": ss.poisson_sample(schools, 0.3, cluster="district", seed=1),
    }
    row = (
        ss.compare_designs("score", schools, designs, baseline="rows", seed=2)
        .loc["districts"]
        .iloc[0]
    )
    assert row["var_ratio_predicted"] > 5
    assert abs(row["var_ratio_empirical"] - row["var_ratio_predicted"]) < 4 * row["var_ratio_mcse"]


@any_warning
def test_sensitivity_at_the_true_strength_is_the_fit_with_the_true_weights():
    frame = t1(4000, 0)
    sample = ss.convenience_sample(frame, "on_y", seed=1)
    strength, rate = -2 * sample["log_y"].std(ddof=0), 1 / (1 / sample["on_y"]).mean()
    table = ss.selection_sensitivity(MODEL, sample, strengths=[strength], rate=rate)
    known = ss.regress(MODEL, ss.declare(sample.assign(w=1 / sample["on_y"]), weight="w"))
    assert_allclose(table[["estimate", "se"]], known[["estimate", "se"]])


@any_warning
def test_selection_test_holds_its_level_for_a_rare_event():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(500):
        x = rng.normal(size=600)
        data = pd.DataFrame({"x": x, "y": rng.random(600) < expit(x / 2 - 2.7)})
        sample = ss.declare(data.assign(w=np.where(rng.random(600) < 0.15, 50, 5)), weight="w")
        rejected.append(
            ss.selection_test("y ~ x", sample, family="binomial").loc["joint", "p_value"] < 0.05
        )
    assert_rate(rejected, 0.05)
