"""Write the generated data that R's values belong to: python -m tests.reference.make_data

The files in saved/ also stand for samples saved in format 1, so they must never be rewritten.
"""

from pathlib import Path

import numpy as np

import surveysel as ss

HERE = Path(__file__).parent


def main():
    rng = np.random.default_rng(1)
    frame = ss.datasets.schools().query("district <= 'D120'").drop(columns="region")
    frame["year"] = rng.integers(1995, 2025, len(frame))
    frame["cents"] = np.round(rng.lognormal(15, 0.7, len(frame)))
    frame["zone"] = frame["district"].str[1:].astype(int) % 12
    frame["half"] = np.where(frame["zone"] < 5, "east", "west")
    frame["p"] = (0.03 + frame["poverty"] / 800).round(4)
    frame["responded"] = rng.random(len(frame)) < np.where(frame["level"] == "high", 0.6, 0.8)
    stages = [ss.Stage("zone", n=7, strata="half"), ss.Stage("district", n=4), ss.Stage(n=5)]
    samples = {
        "stratified": ss.stratified_sample(frame, "level", 150, allocation="equal", seed=1),
        "cluster": ss.cluster_sample(frame, "district", 14, seed=1),
        "three_stage": ss.multistage_sample(frame, stages, seed=1),
        "pps": ss.pps_sample(frame.head(300), "enrolment", 120, seed=1),
        "replaced": ss.pps_sample(frame.head(300), "enrolment", 100, replace=True, seed=1),
        "systematic": ss.systematic_sample(frame, 61, order="poverty", seed=1),
        "poisson": ss.poisson_sample(frame, "p", seed=1),
        "paired": ss.multistage_sample(
            frame,
            [ss.Stage("district", n=24, strata="zone", allocation="equal"), ss.Stage(n=5)],
            seed=1,
        ),
    }
    weighted = ss.adjust_nonresponse(samples["stratified"], "responded", by="half")
    weighted = ss.calibrate(weighted, ["level", "poverty"], frame=frame, method="raking")
    samples["weighted"] = ss.replicate(ss.trim(weighted, upper=30), "bootstrap", reps=20, seed=1)
    for name, sample in samples.items():
        path = HERE / "saved" / f"{name}.csv"
        if not path.exists():
            sample.to_csv(path, index=False)
    replicates, _ = ss.replicate_weights(samples["weighted"])
    replicates.to_csv(HERE / "bootstrap_weights.csv", index=False, float_format="%.10g")
    frame.to_csv(HERE / "frame.csv", index=False)


if __name__ == "__main__":
    main()
