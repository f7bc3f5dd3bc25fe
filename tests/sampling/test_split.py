import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import surveysel as ss
from tests.helpers import refused


@given(st.lists(st.integers(1, 30), max_size=8), st.floats(0.01, 0.99))
def test_every_stratum_of_two_rows_is_in_both_parts(sizes, share):
    sizes = np.array([2, *sizes])
    frame = pd.DataFrame({"h": np.repeat(np.arange(len(sizes)), sizes)}).sample(
        frac=1, random_state=0
    )
    train, test = ss.stratified_split(frame, "h", test_size=share, seed=1)
    assert sorted([*train.index, *test.index]) == sorted(frame.index)
    assert set(train["h"]) == set(frame["h"])
    assert set(test["h"]) == set(np.flatnonzero(sizes > 1))


def test_clusters_stay_whole(schools):
    train, test = ss.stratified_split(schools, "region", test_size=0.25, cluster="district", seed=1)
    assert not set(train["district"]) & set(test["district"])
    assert test["district"].nunique() == 100
    assert list(test.columns) == list(schools.columns)
    with refused("several strata"):
        ss.stratified_split(schools, "level", test_size=0.25, cluster="district")
    with refused("test_size=2", "from 4"):
        ss.stratified_split(schools, "region", test_size=2)
