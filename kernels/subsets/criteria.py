"""Criteria, each turned into a key that rises with the RSS and with the rank: lower is better."""

import math

from ..compiler import inline
from ..primitives import INF, Reals

RSS_ALONE, PENALTY, BIC, CP, ADJUSTED_R2, F_TEST = range(6)

TIE = 1e-10  # keys this close, relatively, are equal


def tabulate_keys(
    kind: int, penalty: float, rows: float, intercept: float, variance: float, count: int, keys: Reals
) -> None:
    """For each rank below `count`, the key is rss * keys[2 rank] + keys[2 rank + 1]."""
    per_parameter = (math.log(rows) if kind == BIC else penalty) / rows
    for rank in range(count):
        freedom = rows - intercept - rank
        factor, offset = 1.0, 0.0
        if kind == PENALTY or kind == BIC:  # noqa: SIM109 (simpler to compile)
            factor = math.exp(min(per_parameter * rank, 600.0))
        elif kind == ADJUSTED_R2:
            factor = 1.0 / max(freedom, 1.0)
        elif kind == CP:
            offset = 2.0 * variance * rank
        keys[2 * rank], keys[2 * rank + 1] = factor, INF if kind != RSS_ALONE and freedom < 1.0 else offset


@inline
def key_of(keys: Reals, rss: float, rank: int) -> float:
    return rss * keys[2 * rank] + keys[2 * rank + 1]


@inline
def rss_for(keys: Reals, key: float, rank: int) -> float:
    """The RSS that would give `key`; negative if none can."""
    return (key - keys[2 * rank + 1]) / keys[2 * rank] if keys[2 * rank + 1] < INF else -1.0
