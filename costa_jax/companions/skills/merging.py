"""Byte-pair encoding (Gage, 1994), in which a merge touches only the places of its pair.

Not `tokenizers`, which cannot stop at enough skills, and is 15 times slower on long episodes.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

Token = tuple[int, ...]
GAP = -1  # Stands between strings.
_BASE = 2**31  # A pair is left * _BASE + right, so pairs sort by left and then by right.


def merge_tokens(symbols: np.ndarray) -> Iterator[Token]:
    """The symbols that occur, and then each new token, for as long as any pair remains."""
    present = np.unique(symbols[symbols != GAP])
    tokens: list[Token] = [(symbol,) for symbol in present.tolist()]
    numbers = {token: number for number, token in enumerate(tokens)}
    yield from tokens
    text = _Text(np.where(symbols == GAP, GAP, np.searchsorted(present, symbols)))
    while (pair := text.commonest()) is not None:
        left, right = divmod(pair, _BASE)
        if (token := tokens[left] + tokens[right]) not in numbers:
            numbers[token] = len(tokens)
            tokens.append(token)
            yield token
        text.merge(pair, numbers[token])


class _Text:
    """A linked list of tokens, with each pair's count and the places where it has stood."""

    def __init__(self, tokens: np.ndarray) -> None:
        self._tokens = np.pad(tokens.astype(np.int32), 1, constant_values=GAP)
        places = np.arange(len(self._tokens), dtype=np.int32)
        self._before = places - 1
        self._after = np.minimum(places + 1, places[-1])
        self._counts: Counter[int] = Counter()
        self._places: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self._heap: list[tuple[int, int]] = []
        self._enter(places)

    def commonest(self) -> int | None:
        """A count that has fallen is corrected only when it reaches the top of the heap."""
        while self._heap:
            negated, pair = heapq.heappop(self._heap)
            if (count := self._counts[pair]) == -negated:
                return pair
            if count:
                heapq.heappush(self._heap, (-count, pair))
        return None

    def merge(self, pair: int, token: int) -> None:
        places, pairs = self._pairs_at(_distinct(*self._places.pop(pair)))
        places = places[pairs == pair]
        # In a run such as aaaa the pairs overlap, and every other one is merged, from the left.
        index = np.arange(len(places))
        overlaps = np.append(False, self._after[places[:-1]] == places[1:])
        places = places[(index - np.maximum.accumulate(index * ~overlaps)) % 2 == 0]

        seconds = self._after[places]
        _, broken = self._pairs_at(_distinct(self._before[places], places, seconds))
        lost, counts = np.unique(broken, return_counts=True)
        self._counts.subtract(dict(zip(lost.tolist(), counts.tolist(), strict=True)))
        self._tokens[places] = token
        self._tokens[seconds] = GAP
        self._after[places] = self._after[seconds]
        self._before[self._after[places]] = places
        self._enter(_distinct(self._before[places], places))

    def _pairs_at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those places at which a pair starts, and their pairs."""
        left = self._tokens[places]
        right = self._tokens[self._after[places]]
        whole = (left != GAP) & (right != GAP)
        return places[whole], left[whole].astype(np.int64) * _BASE + right[whole]

    def _enter(self, places: np.ndarray) -> None:
        places, pairs = self._pairs_at(places)
        order = np.argsort(pairs, kind="stable")
        places = places[order]
        pairs = pairs[order]
        starts = np.flatnonzero(np.diff(pairs, prepend=-1))
        for pair, group in zip(pairs[starts].tolist(), np.split(places, starts)[1:], strict=True):
            self._places[pair].append(group)
            self._counts[pair] += len(group)
            heapq.heappush(self._heap, (-self._counts[pair], pair))


def _distinct(*places: np.ndarray) -> np.ndarray:
    """Like `np.unique`, but quick on parts that are each in order already."""
    joined = np.sort(np.concatenate(places), kind="stable")
    return joined[np.diff(joined, prepend=-1) > 0]
