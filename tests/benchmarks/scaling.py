"""How time and memory grow with the input: python -m tests.benchmarks.scaling"""

import re
import warnings

import numpy as np

import surveysel as ss
from tests.benchmarks.__main__ import peak_megabytes, timed
from tests.benchmarks.inputs import Inputs
from tests.benchmarks.jobs import JOBS

CASES = {
    "50 strata, 20 groups": (
        lambda k: Inputs(500_000 * k, clusters=5000 * k),
        "^(stratified draw|two-stage|declare|mean by|linear reg|logistic reg|raking on|mean, 200)",
    ),
    "to 100,000 strata, 10,000 groups": (
        lambda k: Inputs(500_000 * k, 10_000 * k, 50_000 * k, groups=1000 * k),
        "^(stratified draw|declare|mean by|linear reg|post-strat)",
    ),
}
DESIGNS = {
    "stratified": lambda f: ss.stratified_sample(f, "stratum", 200),
    "two-stage": lambda f: ss.multistage_sample(f, [ss.Stage("cluster", n=40), ss.Stage(n=5)]),
    "PPS": lambda f: ss.pps_sample(f, "size", 200),
    "Poisson": lambda f: ss.poisson_sample(f, "s"),
}


def costs(jobs, inputs):
    _ = inputs.frame, inputs.totals  # built before any timing
    return np.array([(timed(j.ours, inputs)[0], peak_megabytes(j.ours, inputs)) for j in jobs])


def microseconds_a_draw(frame, draw):
    """Time more draws against fewer, which leaves out reading the frame."""
    sample = draw(frame)
    few, many = (
        timed(lambda _, reps=reps: ss.simulate("y ~ x1", frame, sample, reps=reps)["se"], None)[0]
        for reps in (2000, 22_000)
    )
    return (many - few) / 20_000 * 1e6


def main():
    warnings.simplefilter("ignore")
    print("| Job | Keys | Time grows | Memory grows | Peak MB |\n|---|---|--:|--:|--:|")
    for name, (make, pattern) in CASES.items():
        jobs = [job for job in JOBS if re.search(pattern, job.name)]
        small, large = (costs(jobs, make(k)) for k in (1, 10))
        for job, (time, memory), (_, peak) in zip(jobs, large / small, large, strict=True):
            print(f"| {job.name} | {name} | {time:.1f} | {memory:.1f} | {peak:,.0f} |", flush=True)
    print(
        "\n| Simulated design, n = 200 | µs a draw, 50,000 rows | 5,000,000 rows |\n|---|--:|--:|"
    )
    frames = [Inputs(rows, clusters=rows // 50).frame for rows in (5000, 500_000)]
    frames = [frame.assign(s=200 * frame["p"] / frame["p"].sum()) for frame in frames]
    for name, draw in DESIGNS.items():
        print(
            f"| {name} | "
            + " | ".join(f"{microseconds_a_draw(frame, draw):.0f}" for frame in frames)
            + " |"
        )


if __name__ == "__main__":
    main()
