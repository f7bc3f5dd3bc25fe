"""Predicted against simulated variance, and coverage: python -m tests.benchmarks.accuracy"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd

import surveysel as ss
from tests.frames import skewed

DESIGNS = {
    "stratified": lambda n: [ss.Stage(n=n, strata="stratum")],
    "cluster": lambda n: [ss.Stage("cluster", n=n)],
    "two-stage": lambda n: [ss.Stage("cluster", n=n), ss.Stage(n=5)],
    "PPS": lambda n: [ss.Stage("cluster", n=n, size="rows"), ss.Stage(n=5)],
}
STATISTICS = {
    "mean": ("y", "gaussian"),
    "linear": ("y ~ x1 + x2", "gaussian"),
    "logistic": ("event ~ x1", "binomial"),
}
SIZES = (10, 20, 40, 100, 400)


def read_apipop(path):
    """California's schools, as R's survey package distributes them."""
    api = pd.read_csv(path)
    names = {"dnum": "cluster", "stype": "kind", "meals": "x1", "ell": "x2", "api00": "y"}
    return api.rename(columns=names).assign(
        stratum=pd.qcut(api["api99"], 3, labels=False), event=api["awards"] == "Yes"
    )


def design_of(frame, stages, poststratified):
    """Any sample names its design; to be post-stratified it must hold every cell."""
    samples = (ss.multistage_sample(frame, stages, seed=seed) for seed in itertools.count())
    sample = next(s for s in samples if s["kind"].nunique() == frame["kind"].nunique())
    return ss.poststratify(sample, "kind", frame=frame) if poststratified else sample


def grid(frames, sizes=SIZES, reps=4000, variances=("standard", "bias-reduced")):
    """One row a cell: a frame, a design, a size, a weighting and one estimated term."""
    cells = {}
    for name, design, n, post in itertools.product(frames, DESIGNS, sizes, (False, True)):
        designs = {"a": design_of(frames[name], DESIGNS[design](n), post)}
        for statistic, (formula, family) in STATISTICS.items():
            options = {"family": family, "reps": reps, "baseline": "a", "seed": 1}
            runs = {
                v: ss.compare_designs(formula, frames[name], designs, variance=v, **options).loc[
                    "a"
                ]
                for v in variances
            }
            table = runs["standard"]
            cells[name, design, n, post, statistic] = pd.DataFrame(
                {
                    "ratio": (table["se_predicted"] / table["se_empirical"]) ** 2,
                    "bias_gap": (table["bias_predicted"] - table["bias_empirical"]).abs()
                    / table["se_empirical"],
                    **{variance: run["coverage"] for variance, run in runs.items()},
                }
            )
    return pd.concat(cells, names=["frame", "design", "n", "post", "statistic"])


def summary(table):
    print(
        "| Cells | Count | Variance within 0.8 to 1.25 | Bias within 0.1 SE | "
        "Coverage, standard | Coverage, bias-reduced |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    parts = [
        ("all", table),
        *itertools.chain(
            *(table.groupby(key, sort=False) for key in ("frame", "design", "statistic"))
        ),
    ]
    for name, part in [*parts, *((f"{n} units", part) for n, part in table.groupby("n"))]:
        shares = (
            part["ratio"].between(0.8, 1.25),
            part["bias_gap"] < 0.1,
            part["standard"],
            part["bias-reduced"],
        )
        print(
            f"| {name} | {len(part)} | "
            + " | ".join(f"{share.mean():.1%}" for share in shares)
            + " |"
        )


def figure(table, path):
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(2, 4, figsize=(11, 5.6), sharex=True, sharey="row", layout="constrained")
    for (top, bottom), design in zip(axes.T, DESIGNS, strict=True):
        part = table.xs(design, level="design").reset_index()
        place = part["n"].rank(method="dense") - 1
        top.axhspan(0.8, 1.25, color="#EEEEEE")
        for shift, (statistic, marker, colour) in enumerate(
            zip(STATISTICS, "os^", ("black", "#0072B2", "#E69F00"), strict=True)
        ):
            own = part["statistic"] == statistic
            top.plot(
                place[own] + (shift - 1) / 5,
                part["ratio"][own],
                marker,
                ms=3,
                color=colour,
                alpha=0.7,
                label=statistic,
            )
        for shift, variance, marker, colour in (
            (-0.15, "standard", "x", "black"),
            (0.15, "bias-reduced", "o", "#0072B2"),
        ):
            bottom.plot(
                place + shift, part[variance], marker, ms=3, color=colour, alpha=0.6, label=variance
            )
        bottom.axhline(0.95, color="black", lw=0.8, ls="--")
        top.set(title=design, yscale="log")
        top.set_yticks([0.25, 0.5, 0.8, 1.25, 2], ["0.25", "0.5", "0.8", "1.25", "2"])
        top.minorticks_off()
        bottom.set_xticks(np.arange(part["n"].nunique()), sorted(part["n"].unique()))
        bottom.set_xlabel("First-stage units")
    for ax, label in zip(
        axes[:, 0], ("Predicted / simulated variance", "Coverage of 95% intervals"), strict=True
    ):
        ax.set_ylabel(label)
        ax.legend(frameon=False, loc="lower right")
    plt.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apipop", help="a CSV file of R survey's apipop, to add to the frames")
    parser.add_argument("--seed", type=int, default=101, help="of the generated frames")
    parser.add_argument("--figure", help="where to save the figure")
    options = parser.parse_args()
    frames = {"apipop": read_apipop(options.apipop)} if options.apipop else {}
    frames["lognormal sizes"] = skewed(options.seed, spread=1.4)
    frames["Pareto sizes"] = skewed(options.seed + 1, "pareto")
    warnings.simplefilter("ignore", ss.SurveyWarning)
    table = grid(frames)
    summary(table)
    if options.figure:
        figure(table, options.figure)


if __name__ == "__main__":
    main()
