"""Random streams."""

import zlib
from typing import TypeAlias

import numpy as np

from surveysel.core.arrays import Array, chunks
from surveysel.core.errors import SurveyError

Seed: TypeAlias = int | np.integer | np.random.Generator | None


def stream(seed: Seed, purpose: str) -> np.random.Generator:
    """Start a stream; one seed gives independent streams for different purposes."""
    if isinstance(seed, np.random.Generator):
        return seed
    if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
        raise SurveyError(
            f"seed={seed!r} is not a seed. Give a whole number from 0 up, a numpy "
            "Generator or None."
        )
    entropy = None if seed is None else int(seed)
    key = zlib.crc32(purpose.encode())
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(key,)))


def new_key(rng: np.random.Generator) -> int:
    """Draw a key for `uniform_at`."""
    return int(rng.integers(2**53))


def uniform_at(key: int, positions: Array) -> Array:
    """Give the numbers in [0, 1) at these positions of a fixed sequence (SplitMix64).

    A number depends on its position alone, so it survives partitioning and filtering.
    Saved bootstrap samples regenerate their weights from it: it must never change.
    """
    flat = positions.ravel()
    numbers = np.empty(len(flat))
    for block in chunks(len(flat), 8):
        state = flat[block].astype(np.uint64)
        state *= np.uint64(0x9E3779B97F4A7C15)
        state += np.uint64(key)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
        state ^= state >> np.uint64(31)
        state >>= np.uint64(11)
        np.multiply(state.view(np.int64), 2.0**-53, out=numbers[block])
    return numbers.reshape(positions.shape)
