"""Makes seeded choices of rows, which any worker can repeat without holding any state."""

import hashlib

import numpy as np

from guagua_py.wire import Array


def seed_of(*parts: object) -> int:
    """Returns a 64-bit seed that depends on all the parts."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def mix(values: Array) -> Array:
    """Scrambles the bits of each value with SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def draws(seed: int | Array, positions: Array) -> Array:
    """Returns a number in [0, 1) for each position."""
    mixed = mix(positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed))
    return (mixed >> np.uint64(11)) / 2.0**53


def shuffled(seed: int, total: int, start: int, count: int) -> Array:
    """Returns `count` entries, from `start`, of an endless series of shuffles of `range(total)`.

    A Feistel network on a grid a little larger than `total` permutes without a table, so any
    worker can compute any batch as a slice of that series.
    """
    epochs, places = np.divmod(np.arange(start, start + count, dtype=np.uint64), np.uint64(total))
    keys = mix(epochs + np.uint64(seed))
    side = np.uint64(np.ceil(np.sqrt(total)))
    pending = np.arange(count)
    while len(pending):
        left, right = np.divmod(places[pending], side)
        key = keys[pending]
        for turn in range(4):
            scrambled = mix(key + (right << np.uint64(2 + turn)) + np.uint64(turn))
            left, right = right, (left + scrambled % side) % side
        places[pending] = left * side + right
        pending = pending[places[pending] >= total]  # Those out of range are permuted again.
    return places.astype(np.int64)
