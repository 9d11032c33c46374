"""The start of a round spot, or hole, in an image. A wide one is found on a grid, and a narrow one by a filter."""

from functools import lru_cache
from typing import Any

import numpy as np

from .starts import Data, geometric, own_rows, pick, search

Spot = np.ndarray  # columns of the height, the offset, the two coordinates and the width

_MOST_PLACES = (256, 800, 800, 800)  # on the grid for each width
_COARSE = 12  # pixels across, from which the widths on the grid are far apart
_FILTER_RADIUS = 2.2  # in widths
_SPACING = 1.2  # of that grid, in widths


def _thinned(points: np.ndarray, spacing: float) -> np.ndarray:
    """The middle of the points, as complex numbers, in each square of a grid."""
    cells = np.unique(np.round((points - points.mean()) / spacing), return_inverse=True)[1]
    return (np.bincount(cells, points.real) + 1j * np.bincount(cells, points.imag)) / np.bincount(cells)


def _shape(square: np.ndarray, width: Any) -> np.ndarray:
    return np.exp(square * (-0.5 / width**2))


def _on_grid(across: Data, down: Data, centres: list[np.ndarray], widths: np.ndarray) -> Spot:
    """For fits that share their pixels. The search sees only the pixels' numbers, so that it may sample them."""

    def spot(pixel: np.ndarray, x0: np.ndarray, y0: np.ndarray, width: np.ndarray) -> np.ndarray:
        return _shape((across.x[0, pixel] - x0) ** 2 + (down.x[0, pixel] - y0) ** 2, width)

    places, numbered = np.concatenate(centres)[None], across._replace(x=np.arange(across.x.shape[1])[None])
    grid = places.real, places.imag, widths.repeat(list(map(len, centres)), axis=1)
    return np.array(search(numbered, spot, *grid, offset=True))


def _at_pixel(across: Data, down: Data, pixel: np.ndarray, widths: np.ndarray) -> Spot:
    return _at_center(across, down, pick(across.x, pixel), pick(down.x, pixel), widths)


def _at_center(across: Data, down: Data, x0: np.ndarray, y0: np.ndarray, widths: np.ndarray) -> Spot:
    squares = across._replace(x=(across.x - x0) ** 2 + (down.x - y0) ** 2)
    height, offset, width = search(squares, _shape, widths, offset=True)
    return np.array([height, offset, x0, y0, width])


def _filter_narrow(across: Data, down: Data, max_width: float) -> Spot:
    """Search the widths below `max_width` with a sparse matched filter, for fits that share their pixels."""
    pixels, gap = across.x[0] + 1j * down.x[0], max(across.gap[0, 0], down.gap[0, 0])
    deviations, best = (across.y - across.mean(across.y)) * across.used, np.full((len(across.y), 1), -1.0)
    x0, y0, width = np.zeros((3, *best.shape))
    for trial_width in np.geomspace(0.6 * gap, max_width, max(round(np.log2(max_width / gap)) + 2, 2))[:-1]:
        centers, kernels = _make_filters(pixels.tobytes(), trial_width)
        scores = np.square(deviations @ kernels) / np.maximum(across.used @ kernels.power(2), 0.5)
        wins = (score := pick(scores, index := scores.argmax(axis=1))) > best
        for values, new in ((best, score), (x0, centers.real[index, None]), (y0, centers.imag[index, None])):
            np.copyto(values, new, where=wins)
        width[wins] = trial_width
    return _at_center(across, down, x0, y0, width * np.array([0.7, 1, 1.4]))


@lru_cache(maxsize=8)
def _make_filters(pixel_bytes: bytes, width: float) -> tuple[np.ndarray, Any]:
    """Return centers on a lattice, and a sparse (pixels, centers) matrix of the truncated spot at each."""
    from scipy.sparse import csr_array
    from scipy.spatial import KDTree

    pixels = np.frombuffer(pixel_bytes, complex)
    centers = _thinned(pixels, _SPACING * width)
    pixel_tree, center_tree = (KDTree(np.c_[points.real, points.imag]) for points in (pixels, centers))
    pairs = pixel_tree.sparse_distance_matrix(center_tree, _FILTER_RADIUS * width, output_type="ndarray")
    return centers, csr_array((_shape(pairs["v"] ** 2, width), (pairs["i"], pairs["j"])), (len(pixels), len(centers)))


def _strongest(across: Data, down: Data, spots: list[Spot]) -> Spot:
    """For each fit, the one that explains most."""
    strengths = []
    for height, _, x0, y0, width in spots:
        shape = _shape((across.x - x0) ** 2 + (down.x - y0) ** 2, width)
        strengths.append(np.nan_to_num(height**2 * (across.mean(shape**2) - across.mean(shape) ** 2)))
    return np.choose(np.argmax(strengths, axis=0), spots)


def _at_extremes(across: Data, down: Data, widths: np.ndarray) -> list[Spot]:
    return [_at_pixel(across, down, across.extreme(sign), widths) for sign in (1, -1)]


def find_spots(across: Data, down: Data) -> list[Spot]:
    """A broad spot can pass for a broader hole beside it, so the widest find gets a rival of the other sign."""
    span, gap = np.maximum(across.span, down.span), np.maximum(across.gap, down.gap)
    widths = geometric(0.6 * np.minimum(gap, span / 20 + gap / 2), 0.4 * span, 4)
    found = _best_spot(across, down, widths)
    if not len(broad := np.flatnonzero((found[-1] == widths[:, -1:]) & (span > _COARSE * gap))):
        return [found]
    rival, some = np.full_like(found, np.nan), (across.select(broad), down.select(broad))
    opposite = np.where(found[0, broad, 0] > 0, some[0].extreme(-1), some[0].extreme(1))
    rival[:, broad] = _at_pixel(*some, opposite, own_rows(span, broad) * np.array([0.1, 0.17, 0.28]))
    return [found, rival]


def _best_spot(across: Data, down: Data, widths: np.ndarray) -> Spot:
    centres = []
    if len(across.x) == len(down.x) == 1 and widths[0, -1] > 0:
        centres = [_thinned(across.x[0] + 1j * down.x[0], _SPACING * width) for width in widths[0]]
    narrow = sum([len(places) > most for places, most in zip(centres, _MOST_PLACES, strict=False)])
    if centres and not narrow:
        return _on_grid(across, down, centres, widths)
    if centres and narrow == len(centres):
        return _filter_narrow(across, down, 2 * widths[0, -1])
    if not centres:
        return _strongest(across, down, _at_extremes(across, down, widths))
    found = _on_grid(across, down, centres[narrow:], widths[:, narrow:])
    excess = np.maximum(*(sign * (pick(across.y, across.extreme(sign)) - found[1]) for sign in (1, -1)))
    if len(unexplained := np.flatnonzero(np.abs(found[0]) < 0.6 * excess)):
        some = across.select(unexplained), down.select(unexplained)
        found[:, unexplained] = _strongest(*some, [found[:, unexplained], _filter_narrow(*some, widths[0, narrow])])
    return found
