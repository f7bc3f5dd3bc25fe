"""Draw from 100 million rows of Parquet: python -m tests.benchmarks.large_frame FOLDER

The folder is filled on the first run (about 2 GB). Each job runs in its own process, whose peak
resident memory is reported. That needs Linux.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import surveysel as ss

PARTS, ROWS = 100, 1_000_000
JOBS = {
    "Read every column, and nothing else": lambda frame: frame.map_partitions(len).compute(),
    "Stratified draw: 50,000 rows, 50 text strata": lambda frame: ss.stratified_sample(
        frame, "stratum", 50_000, seed=1
    ),
    "Two-stage draw: 5,000 of 200,000 scattered clusters, 10 rows each": lambda frame: (
        ss.multistage_sample(frame, [ss.Stage("cluster", n=5000), ss.Stage(n=10)], seed=1)
    ),
    "PPS draw: 50,000 rows": lambda frame: ss.pps_sample(frame, "size", 50_000, seed=1),
}


def generate(folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = pd.array([f"region {k}" for k in range(50)], dtype="string")
    for part in range(PARTS):
        path, rng = folder / f"part.{part}.parquet", np.random.default_rng(part)
        if not path.exists():
            cluster = rng.integers(200_000, size=ROWS)
            columns = {"size": rng.lognormal(size=ROWS), "y": rng.normal(size=ROWS)}
            pd.DataFrame(
                {"stratum": names.take(cluster % 50), "cluster": cluster, **columns}
            ).to_parquet(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--job", choices=JOBS, help="run one job in this process")
    options = parser.parse_args()
    if options.job:
        start = time.perf_counter()
        JOBS[options.job](dd.read_parquet(options.folder))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"| {options.job} | {time.perf_counter() - start:.1f} | {peak:.2f} |")
        return
    generate(options.folder)
    print("| Job | Seconds | Peak GB |\n|---|--:|--:|", flush=True)
    for job in JOBS:
        subprocess.run(
            [sys.executable, "-m", __spec__.name, options.folder, "--job", job], check=True
        )


if __name__ == "__main__":
    main()
