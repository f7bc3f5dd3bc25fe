import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import surveysel as ss
from tests.helpers import refused


def population(sizes, spreads):
    """Strata whose standard deviations are exactly `spreads`."""
    parts = [
        (np.arange(n) - (n - 1) / 2) / (np.std(np.arange(n), ddof=1) if n > 1 else 1) for n in sizes
    ]
    y = np.concatenate([part * spread for part, spread in zip(parts, spreads, strict=True)])
    return pd.DataFrame({"h": np.repeat(np.arange(len(sizes)), sizes), "y": y})


@given(
    st.lists(
        st.tuples(st.integers(1, 60), st.sampled_from([0, 0.1, 1, 50])), min_size=1, max_size=8
    ),
    st.sampled_from(["proportional", "equal", "neyman"]),
    st.data(),
)
def test_counts_add_up_exactly_within_bounds(strata, allocation, data):
    sizes, spreads = map(np.array, zip(*strata, strict=True))
    n = data.draw(st.integers(np.minimum(sizes, 2).sum(), sizes.sum()))
    target = "y" if allocation == "neyman" else None
    counts = ss.allocate(population(sizes, spreads), "h", n, allocation=allocation, target=target)
    assert counts.sum() == n
    assert ((np.minimum(sizes, 2) <= counts) & (counts <= sizes)).all()


def test_allocations_match_the_textbook():
    frame = population([100, 200, 300], [6, 3, 1])
    assert ss.allocate(frame, "h", 60).tolist() == [10, 20, 30]
    assert ss.allocate(frame, "h", 50, allocation="Neyman ", target="y").tolist() == [20, 20, 10]
    optimal = {"allocation": "optimal", "target": "y", "cost": {2: 1, 1: 4, 0: 9}}
    assert ss.allocate(frame, "h", 80, **optimal).tolist() == [20, 30, 30]
    assert ss.allocate(frame, "h", budget=20 * 9 + 30 * 4 + 30, **optimal).tolist() == [20, 30, 30]
    assert ss.allocate(frame, "h", 60, minimum=15, maximum=24).tolist() == [15, 21, 24]
    with refused("budget=5 is below the 28"):
        ss.allocate(frame, "h", budget=5, **optimal)


def test_a_share_above_a_stratums_size_is_reallocated():
    frame = population([5, 100, 200], [1000, 1, 1])
    sample = ss.stratified_sample(frame, "h", 35, allocation="neyman", target="y", seed=1)
    assert sample.groupby("h").size().tolist() == [5, 10, 20]


def test_counts_are_matched_by_label():
    frame = population([50, 50, 50], [1, 1, 1])
    for counts in ({2: 9, 0: 3, 1.0: 5}, pd.Series([9, 3, 5], [2, 0, 1])):
        assert ss.stratified_sample(frame, "h", counts, seed=1).groupby("h").size().tolist() == [
            3,
            5,
            9,
        ]
