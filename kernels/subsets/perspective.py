"""Prices for the terms of a tall design, by the perspective bound. docs/selection.md has the proof.

With Q = A - least I positive semidefinite, any vector g gives valid prices. The best g solves a convex problem, which
this approaches by accelerated proximal steps (Beck and Teboulle, 2009). Runs are whole vectors of doubles.
"""

from typing import NamedTuple

from ..arithmetic import copy, fill, larger, smaller
from ..compiler import inline
from ..primitives import INF, Reals, per_row, sqrt, tail, total
from ..simd.memory import as_lanes
from ..simd.targets import WIDTH
from .basis import Integers, dot_from, padded

_STEPS, _CHECK_EVERY = 600, 10
_BISECTIONS = 40


class Relaxation(NamedTuple):
    gram: Reals  # A, with rows of `stride`
    vector: Reals  # a
    starts: Integers  # of each term's columns
    terms: int
    stride: int
    least: float
    size: int  # terms to choose


class Iterate(NamedTuple):
    g: Reals
    product: Reals  # Q g


def _multiply(problem: Relaxation, point: Iterate) -> None:
    """g is sparse."""
    fill(point.product, problem.stride, 0.0)
    for j in range(problem.starts[problem.terms]):
        if point.g[j] != 0.0:
            row, entry = as_lanes(tail(problem.gram, j * problem.stride)), point.g[j]
            for v in range(problem.stride // WIDTH):
                as_lanes(point.product)[v] += entry * row[v]
            point.product[j] -= problem.least * entry


@inline
def _squares_by_term(problem: Relaxation, values: Reals, squares: Reals) -> None:
    fill(squares, padded(problem.terms), 0.0)
    for term in range(problem.terms):
        for j in range(problem.starts[term], problem.starts[term + 1]):
            squares[term] += values[j] * values[j]


def _shrink(problem: Relaxation, weight: float, g: Reals, lengths: Reals) -> float:
    """The proximal map of weight / 2 times the squared k-support norm. Returns that squared norm of the result.

    Each term gets a share between 0 and 1 that rises with its length, and the shares add up to `size`.
    """
    _squares_by_term(problem, g, lengths)
    vectors, sum_of_lengths = padded(problem.terms) // WIDTH, per_row(0.0)
    for v in range(vectors):
        as_lanes(lengths)[v] = sqrt(as_lanes(lengths)[v])
        sum_of_lengths += as_lanes(lengths)[v]
    low = problem.size / (total(sum_of_lengths) + 1e-100)
    high = 1e9 * low
    for _ in range(_BISECTIONS):
        slope, shares = sqrt(low * high), per_row(0.0)
        for v in range(vectors):
            shares += smaller(larger(slope * as_lanes(lengths)[v] - weight, per_row(0.0)), per_row(1.0))
        low, high = (low, slope) if total(shares) > problem.size else (slope, high)
    norm = 0.0
    for term in range(problem.terms):
        share = min(max(low * lengths[term] - weight, 0.0), 1.0)
        factor = share / (share + weight)
        norm += lengths[term] * lengths[term] * factor / (share + weight)
        for j in range(problem.starts[term], problem.starts[term + 1]):
            g[j] *= factor
    return norm


def _sum_of_largest(values: Reals, count: int, size: int, largest: Reals) -> float:
    fill(largest, size, 0.0)
    for i in range(count):
        place = size
        while place and values[i] > largest[place - 1]:
            largest[place], place = largest[place - 1], place - 1
        largest[place] = values[i]
    running = 0.0
    for i in range(size):
        running += largest[i]
    return running


def _price(problem: Relaxation, point: Iterate, prices: Reals, scratch: Reals) -> tuple[float, float]:
    """Returns g'Qg, and the bound."""
    for j in range(problem.stride):
        scratch[j] = (problem.vector[j] - point.product[j]) / sqrt(problem.least)
    _squares_by_term(problem, scratch, prices)
    base = dot_from(point.g, point.product, 0, problem.stride)
    return base, base + _sum_of_largest(prices, problem.terms, problem.size, scratch)


@inline
def _curves_more(new: Iterate, ahead: Iterate, count: int, curvature: float) -> bool:
    along = square = 0.0
    for j in range(count):
        along += (new.g[j] - ahead.g[j]) * (new.product[j] - ahead.product[j])
        square += (new.g[j] - ahead.g[j]) * (new.g[j] - ahead.g[j])
    return along > curvature * square + 1e-18


def find_prices(problem: Relaxation, goal: float, g: Reals, best_prices: Reals, space: Reals) -> float:
    """Improve `g` until its bound on the gain is under the `goal`, or near its least. `space` is seven runs.

    Writes the prices of the best bound, and returns the constant that goes with them.
    """
    n = problem.stride
    last, new = Iterate(g, space), Iterate(tail(space, n), tail(space, 2 * n))
    ahead, prices, scratch = Iterate(tail(space, 3 * n), tail(space, 4 * n)), tail(space, 5 * n), tail(space, 6 * n)
    _multiply(problem, last)
    copy(last.g, ahead.g, n)
    copy(last.product, ahead.product, n)
    curvature, run, best_base, best_bound = 1.0, 0, 0.0, INF
    for step in range(_STEPS):
        for j in range(n):
            new.g[j] = ahead.g[j] + (problem.vector[j] - ahead.product[j]) / curvature
        norm = _shrink(problem, problem.least / curvature, new.g, scratch)
        _multiply(problem, new)
        if step % _CHECK_EVERY == 0:
            base, bound = _price(problem, new, prices, scratch)
            if bound < best_bound:
                best_base, best_bound = base, bound
                copy(prices, best_prices, problem.terms)
            reachable = 2.0 * dot_from(problem.vector, new.g, 0, n) - base - problem.least * norm
            if best_bound < goal or best_bound - reachable < 0.1 * (reachable - goal) + 1e-12:
                break
        if _curves_more(new, ahead, n, curvature):
            curvature *= 1.6
            continue
        turning = 0.0
        for j in range(n):
            turning += (ahead.g[j] - new.g[j]) * (new.g[j] - last.g[j])
        run = 0 if turning > 0.0 else run + 1
        momentum = run / (run + 3.0)
        for j in range(n):
            ahead.g[j], last.g[j] = new.g[j] + momentum * (new.g[j] - last.g[j]), new.g[j]
            ahead.product[j], last.product[j] = (
                new.product[j] + momentum * (new.product[j] - last.product[j]),
                new.product[j],
            )
    return best_base
