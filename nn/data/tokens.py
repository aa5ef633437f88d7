"""Cuts texts into words, pairs of words and pieces, and hashes those, a whole batch at a time.

Models store these hashes, so nothing here may change what a text gives.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from guagua_py.wire import Array
from nn.data.sampling import mix

BUCKETS, FIRST_PIECE = 1 << 20, 1 << 19
"""Words and their pairs fall in the lower half of the buckets, and pieces in the upper."""
MOST_CHARACTERS = 2000
_CHUNK_CHARACTERS = 1 << 16
_PIECES = 3, 5
_GAP, _LETTER, _SIGN = range(3)
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Tokens(NamedTuple):
    """Lists the distinct buckets of each text, in the order of texts and then of buckets."""

    texts: Array
    buckets: Array

    @property
    def halves(self) -> Array:
        """Gives each text one number for its words, and the next for its pieces."""
        return 2 * self.texts + (self.buckets >= FIRST_PIECE)

    def select(self, chosen: Array) -> "Tokens":
        return Tokens(self.texts[chosen], self.buckets[chosen])


@cache
def _role(code: int) -> int:
    """A sign is a word by itself. So is a wide character, since its scripts write no spaces."""
    group = unicodedata.category(character := chr(code))[0]
    if group in "ZC":
        return _GAP
    return _SIGN if group in "PS" or unicodedata.east_asian_width(character) == "W" else _LETTER


def in_chunks(texts: Sequence[str]) -> Iterator[tuple[Tokens, int]]:
    """Yields the tokens of a few texts at a time, to bound memory, and the number of those."""
    ends = np.cumsum([min(len(text), MOST_CHARACTERS) + 1 for text in texts]) // _CHUNK_CHARACTERS
    for start, end in pairwise([0, *np.flatnonzero(np.diff(ends)) + 1, len(texts)]):
        yield _tokens_of(texts[start:end]), end - start


def _tokens_of(texts: Sequence[str]) -> Tokens:
    plain = (unicodedata.normalize("NFKC", x[:MOST_CHARACTERS]).casefold() for x in texts)
    padded = [f" {text} " for text in plain]
    codes = np.frombuffer("".join(padded).encode("utf-32-le", "surrogatepass"), "<u4")
    owners = np.repeat(np.arange(len(padded)), np.fromiter(map(len, padded), int))
    counts = np.bincount(codes)
    table = np.zeros(len(counts), np.uint8)
    table[counts > 0] = [*map(_role, np.flatnonzero(counts).tolist())]
    roles = table[codes]
    codes = np.where(roles == _GAP, 32, codes).astype(np.uint64)
    keys = [*_words(codes, roles, owners), *_pieces(codes, owners)]
    every = np.sort(np.concatenate(keys))
    return Tokens(*np.divmod(every[np.diff(every, prepend=-1) > 0], BUCKETS))


def _words(codes: Array, roles: Array, owners: Array) -> list[Array]:
    places = np.flatnonzero(roles)
    is_first = (roles[places] == _SIGN) | (roles[places - 1] != _LETTER)
    starts = np.flatnonzero(is_first)
    offsets = (np.arange(len(places)) - starts[np.cumsum(is_first) - 1]).astype(np.uint64)
    words = np.add.reduceat(mix(codes[places] + (offsets << np.uint64(32))), starts)
    owners = owners[places[starts]]
    is_pair = owners[1:] == owners[:-1]
    pairs = words[:-1] * _FACTOR + words[1:]
    return [_keys(owners, words, 0), _keys(owners[1:][is_pair], pairs[is_pair], 0)]


def _pieces(codes: Array, owners: Array) -> list[Array]:
    """A piece may start or end with a space, but has none inside."""
    hashes, is_whole, keys = codes[:-1] * _FACTOR + codes[1:], np.ones(len(codes), bool), []
    for size in range(3, max(_PIECES) + 1):
        hashes = hashes[:-1] * _FACTOR + codes[size - 1 :]
        is_whole = is_whole[: len(hashes)] & (codes[size - 2 : -1] != 32)
        if size in _PIECES:
            keys.append(_keys(owners[: len(hashes)][is_whole], hashes[is_whole], FIRST_PIECE))
    return keys


def _keys(owners: Array, hashes: Array, first: int) -> Array:
    return owners * BUCKETS + first + (mix(hashes) & np.uint64(FIRST_PIECE - 1)).astype(np.int64)
