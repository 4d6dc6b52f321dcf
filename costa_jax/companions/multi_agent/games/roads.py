"""Lanes on a grid, and the routes along them. Traffic keeps right."""

import itertools
from typing import NamedTuple

import numpy as np

Way = list[tuple[int, int]]  # Rows and columns, in the order of travel.


class Roads(NamedTuple):
    cells: np.ndarray  # [road cell, 2]
    routes: np.ndarray  # [route, place]; numbers of cells, padded with the last. Grouped by entry.
    lengths: np.ndarray  # [route]
    entries: int


def one_way_crossing(size: int) -> Roads:
    """Two lanes that cross in the middle, on which no car turns."""
    lanes = [_east(size, size // 2), _south(size, size // 2)]
    return _roads(lanes, len(lanes))


def two_way_grid(size: int, firsts: list[int]) -> Roads:
    """A road on each of these rows and the next, and the same of columns."""
    roads = [(_east(size, x + 1), _east(size, x)[::-1]) for x in firsts]
    roads += [(_south(size, x), _south(size, x + 1)[::-1]) for x in firsts]
    lanes = list(itertools.chain(*roads))
    routes = [
        _shortest(start, end, lanes)
        for road in roads
        for start, beside in (road, road[::-1])
        for end in lanes
        if end != beside
    ]
    return _roads(routes, len(lanes))


def _east(size: int, row: int) -> Way:
    return [(row, column) for column in range(size)]


def _south(size: int, column: int) -> Way:
    return [(row, column) for row in range(size)]


def _shortest(start: Way, end: Way, lanes: list[Way]) -> Way:
    """With at most two turns. Of equal ways, the one that turns first."""
    if direct := _turn(start, end):
        return direct
    crossing = [lane for cell in start for lane in lanes if cell in lane and lane != start]
    return min(filter(None, (_turn(_turn(start, lane), end) for lane in crossing)), key=len)


def _turn(way: Way, lane: Way) -> Way:
    """Follow a way until it meets the lane, and then the lane. Empty if they never meet."""
    for index, cell in enumerate(way):
        if cell in lane:
            return way[:index] + lane[lane.index(cell) :]
    return []


def _roads(routes: list[Way], entries: int) -> Roads:
    cells = sorted(set(itertools.chain(*routes)))
    lengths = [len(route) for route in routes]
    padded = [route + route[-1:] * (max(lengths) - len(route)) for route in routes]
    numbers = [[cells.index(cell) for cell in route] for route in padded]
    return Roads(np.array(cells), np.array(numbers), np.array(lengths), entries)
