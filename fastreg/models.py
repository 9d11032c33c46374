"""Common curves that find their own starting values, so `fit` needs no `p0`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .nonlinear import starts
from .nonlinear.model import Model
from .nonlinear.spots import find_spots
from .nonlinear.starts import Data, candidates, geometric, least, pick, product, search

Columns = list[np.ndarray]

__all__ = [
    "biexponential",
    "damped_sine",
    "dose_response",
    "dose_response_log",
    "exponential_decay",
    "exponential_growth",
    "gaussian",
    "gaussian_2d",
    "gompertz",
    "langmuir",
    "logistic",
    "lorentzian",
    "michaelis_menten",
    "power",
    "voigt",
]


def _started_by(start: Callable[..., Columns]) -> Callable[[Callable[..., Any]], Model]:
    return lambda function: Model(function, start)


def _least_positive(data: Data) -> np.ndarray:
    return least(np.where(data.x > 0, data.x, np.nan))


def _start_saturation(x: np.ndarray, y: np.ndarray) -> Columns:
    data = Data.of(x, y)
    grid = geometric(_least_positive(data) / 10, (data.low + data.span) * 10, 16)
    top, _, half = search(data, lambda x, half: x / (half + x), grid, offset=False)
    return candidates((half, top))


@_started_by(_start_saturation)
def langmuir(x: Any, a: Any, b: Any) -> Any:
    """b x / (a + x): saturates at b, and reaches half of that at x = a."""
    return b * x / (a + x)


@_started_by(lambda x, y: _start_saturation(x, y)[::-1])
def michaelis_menten(x: Any, vmax: Any, km: Any) -> Any:
    """vmax x / (km + x)."""
    return vmax * x / (km + x)


def _rates(data: Data, count: int) -> np.ndarray:
    """From almost no change over the data, to a change within their first step."""
    first_step = least(np.where(data.x > data.low, data.x - data.low, np.nan))
    return geometric(0.1 / data.span, 2 / np.maximum(first_step, 1e-6 * data.span), count)


def _start_decay(x: np.ndarray, y: np.ndarray) -> Columns:
    data = Data.of(x, y)
    amplitude, offset, rate = search(
        data._replace(x=data.x - data.low), lambda x, rate: np.exp(-rate * x), _rates(data, 14), offset=True
    )
    return candidates((amplitude * np.exp(rate * data.low), rate, offset))


@_started_by(_start_decay)
def exponential_decay(x: Any, amplitude: Any, rate: Any, offset: Any) -> Any:
    """amplitude exp(-rate x) + offset."""
    return amplitude * np.exp(-rate * x) + offset


def _start_growth(x: np.ndarray, y: np.ndarray) -> Columns:
    data = Data.of(x, y)
    middle, grid = data.low + data.span / 2, np.sinh(np.linspace(-4.5, 4.5, 24)) / data.span
    amplitude, _, rate = search(data._replace(x=data.x - middle), lambda x, rate: np.exp(rate * x), grid, offset=False)
    return candidates((amplitude * np.exp(-rate * middle), rate))


@_started_by(_start_growth)
def exponential_growth(x: Any, amplitude: Any, rate: Any) -> Any:
    """amplitude exp(rate x)."""
    return amplitude * np.exp(rate * x)


def _start_biexponential(x: np.ndarray, y: np.ndarray) -> Columns:
    data = Data.of(x, y)
    rates, (slower, faster) = _rates(data, 14), np.triu_indices(14, 1)

    def shapes(x: np.ndarray, fast: np.ndarray, slow: np.ndarray) -> Columns:
        return [np.exp(-fast * x), np.exp(-slow * x)]

    a, b, offset, fast, slow = starts.search_sums(
        data._replace(x=data.x - data.low), shapes, rates[:, faster], rates[:, slower]
    )
    return candidates((a * np.exp(fast * data.low), fast, b * np.exp(slow * data.low), slow, offset))


@_started_by(_start_biexponential)
def biexponential(x: Any, amplitude1: Any, rate1: Any, amplitude2: Any, rate2: Any, offset: Any) -> Any:
    """amplitude1 exp(-rate1 x) + amplitude2 exp(-rate2 x) + offset. The first starts as the faster."""
    return amplitude1 * np.exp(-rate1 * x) + amplitude2 * np.exp(-rate2 * x) + offset


def _logarithmic(x: np.ndarray, y: np.ndarray) -> Data:
    """In log(x), with a zero put far below the least positive x."""
    data = Data.of(np.log(np.where(x > 0, x, np.nan)), y)
    return data._replace(x=np.where(x == 0, data.low - 3 * data.span - 10, data.x))


def _start_power(x: np.ndarray, y: np.ndarray) -> Columns:
    amplitude, exponent = _start_growth(np.log(np.where(x > 0, x, np.nan)), np.where(x > 0, y, np.nan))
    return [amplitude, np.where((x == 0).any(axis=1), np.abs(exponent), exponent)]


@_started_by(_start_power)
def power(x: Any, amplitude: Any, exponent: Any) -> Any:
    """amplitude x^exponent."""
    return amplitude * x**exponent


def _search_step(data: Data, step: starts.Shape, offset: bool) -> Columns:
    """Amplitude, offset, midpoint and slope of a sigmoid. With an offset, a falling one has a negative amplitude."""
    slopes = np.array([2.5, 7, 20, 60]) / data.span
    grid = product(
        data.low + data.span * np.linspace(-0.1, 1.1, 19), slopes if offset else np.hstack([slopes, -slopes])
    )
    return search(data, lambda x, middle, slope: step(slope * (x - middle)), *grid, offset=offset)


def _expit(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def _start_sigmoid(step: starts.Shape) -> Callable[..., Columns]:
    def start(x: np.ndarray, y: np.ndarray) -> Columns:
        height, _, middle, slope = _search_step(Data.of(x, y), step, offset=False)
        return candidates((height, middle, slope))

    return start


@_started_by(_start_sigmoid(_expit))
def logistic(x: Any, asymptote: Any, midpoint: Any, rate: Any) -> Any:
    """asymptote / (1 + exp(-rate (x - midpoint)))."""
    return asymptote / (1 + np.exp(-rate * (x - midpoint)))


@_started_by(_start_sigmoid(lambda z: np.exp(-np.exp(-z))))
def gompertz(x: Any, asymptote: Any, midpoint: Any, rate: Any) -> Any:
    """asymptote exp(-exp(-rate (x - midpoint))), which is steepest at the midpoint."""
    return asymptote * np.exp(-np.exp(-rate * (x - midpoint)))


def _start_dose_response(x: np.ndarray, y: np.ndarray) -> Columns:
    rise, first, middle, slope = _search_step(_logarithmic(x, y), _expit, offset=True)
    return candidates(
        (first + np.minimum(rise, 0), first + np.maximum(rise, 0), np.exp(middle), np.copysign(slope, rise))
    )


def _between(bottom: Any, top: Any, log_odds: Any) -> Any:
    """As a weighted mean. A plateau far outside the data would cancel in bottom + (top - bottom) w, leaving noise."""
    return bottom / (1 + np.exp(-log_odds)) + top / (1 + np.exp(log_odds))


@_started_by(_start_dose_response)
def dose_response(x: Any, bottom: Any, top: Any, ec50: Any, hill: Any) -> Any:
    """bottom + (top - bottom) / (1 + (ec50 / x)^hill), for doses x from zero up. A falling curve has hill < 0."""
    return _between(bottom, top, hill * (np.log(ec50) - np.log(x)))


def _start_dose_response_log(x: np.ndarray, y: np.ndarray) -> Columns:
    bottom, top, ec50, hill = _start_dose_response(x, y)
    return [bottom, top, np.log10(ec50), hill]


@_started_by(_start_dose_response_log)
def dose_response_log(x: Any, bottom: Any, top: Any, log_ec50: Any, hill: Any) -> Any:
    """`dose_response` with ec50 = 10^log_ec50, in which intervals are nearer to symmetric. x is still the dose."""
    return _between(bottom, top, hill * (np.log(10) * log_ec50 - np.log(x)))


def _get_max_deviation(data: Data) -> np.ndarray:
    mean = data.mean(data.y)
    return np.maximum(pick(data.y, data.extreme(1)) - mean, mean - pick(data.y, data.extreme(-1)))


def _start_peak(shape: starts.Shape) -> Callable[..., Columns]:
    """A wide peak or dip is found on a grid, and if that leaves an extreme point, a narrow one by a boxcar filter."""

    def start(x: np.ndarray, y: np.ndarray) -> Columns:
        data = Data.of(x, y)

        def peak(x: np.ndarray, centre: np.ndarray, width: np.ndarray) -> np.ndarray:
            return shape((x - centre) / width)

        grid = product(data.low + data.span * np.linspace(0, 1, 21), data.span * np.array([0.035, 0.08, 0.18, 0.4]))
        broad, excess = np.array(search(data, peak, *grid, offset=True)), _get_max_deviation(data)
        narrow, (unexplained,) = np.full_like(broad, np.nan), (np.abs(broad[0]) < 0.8 * excess)[:, 0].nonzero()
        if len(unexplained):
            some = data.select(unexplained)
            center, extent = starts.find_strongest_window(some, max_fraction=0.12)
            points = product(center, extent * np.array([0.25, 0.45, 0.8]))
            narrow[:, unexplained] = search(some, peak, *points, offset=True)
        return candidates(*((height, centre, width, offset) for height, offset, centre, width in (broad, narrow)))

    return start


@_started_by(_start_peak(lambda z: np.exp(-0.5 * z * z)))
def gaussian(x: Any, amplitude: Any, center: Any, sigma: Any, offset: Any) -> Any:
    """amplitude exp(-(x - center)² / (2 sigma²)) + offset."""
    return amplitude * np.exp((x - center) ** 2 * (-0.5 / sigma**2)) + offset


@_started_by(_start_peak(lambda z: 1 / (1 + z * z)))
def lorentzian(x: Any, amplitude: Any, center: Any, gamma: Any, offset: Any) -> Any:
    """amplitude / (1 + ((x - center) / gamma)²) + offset; gamma is the half width at half height."""
    return amplitude / (1 + ((x - center) / gamma) ** 2) + offset


def _start_voigt(x: np.ndarray, y: np.ndarray) -> Columns:
    """From a peak that is half Gaussian and half Lorentzian, which is like a Voigt with gamma = 0.8 sigma."""
    height, centre, width, offset = _start_peak(lambda z: 0.5 * np.exp(-0.7 * z * z) + 0.5 / (1 + z * z))(x, y)
    return [2.75 * height * width, centre, 0.6 * width, 0.48 * width, offset]


@_started_by(_start_voigt)
def voigt(x: Any, area: Any, center: Any, sigma: Any, gamma: Any, offset: Any) -> Any:
    """area times a Gaussian of deviation |sigma| convolved with a Lorentzian of half width gamma, plus offset."""
    from scipy.special import voigt_profile

    return area * voigt_profile(x - center, np.abs(sigma), gamma) + offset


vars(voigt.function).update(own_bounds={"sigma": (0, None), "gamma": (0, None)})


def _start_spot(xy: Any, z: np.ndarray) -> Columns:
    if not isinstance(xy, tuple) or len(xy) != 2:
        raise ValueError("gaussian_2d takes x as a tuple of two variables")
    spots = find_spots(*(Data.of(values, z) for values in xy))
    return candidates(*((height, x0, y0, width, offset) for height, offset, x0, y0, width in spots))


@_started_by(_start_spot)
def gaussian_2d(xy: Any, amplitude: Any, x0: Any, y0: Any, sigma: Any, offset: Any) -> Any:
    """amplitude exp(-((x - x0)² + (y - y0)²) / (2 sigma²)) + offset, with the variables as a tuple (x, y)."""
    x, y = xy
    return amplitude * np.exp(((x - x0) ** 2 + (y - y0) ** 2) * (-0.5 / sigma**2)) + offset


for _model, _width in ((gaussian, "sigma"), (lorentzian, "gamma"), (voigt, "sigma"), (gaussian_2d, "sigma")):
    vars(_model.function).update(even_parameters=(_width,))

_SINE_POINTS = 512  # the search over frequencies is quadratic in these


def _search_sine(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, ...]:
    data = Data.of(x, y)
    shifted = data._replace(x=data.x - data.low)

    def shapes(x: np.ndarray, rate: np.ndarray, frequency: np.ndarray) -> Columns:
        return [np.exp(-rate * x) * wave(2 * np.pi * frequency * x) for wave in (np.sin, np.cos)]

    cycles = np.minimum(np.arange(0.5, max(x.shape[1] / 2, 1), 1 / 3), 0.49 * data.span / data.gap)
    a, b, offset, rate, frequency = starts.search_sums(
        shifted, shapes, *product(np.array([0.7, 6.0]) / data.span, cycles / data.span)
    )
    phase = np.arctan2(b, a) - 2 * np.pi * frequency * data.low
    return np.hypot(a, b) * np.exp(rate * data.low), rate, frequency, (phase + np.pi) % (2 * np.pi) - np.pi, offset


def _start_sine(x: np.ndarray, y: np.ndarray) -> Columns:
    """A long record is searched at several strides, since its frequency may be anywhere. The widest wins ties."""
    strides = [1]
    if x.shape[1] > _SINE_POINTS:
        order = np.argsort(x, axis=1)
        x, y = (np.take_along_axis(values, order, axis=1) for values in (x, y))
    while strides[-1] * _SINE_POINTS < x.shape[1]:
        strides.append(min(16 * strides[-1], -(-x.shape[1] // _SINE_POINTS)))
    return candidates(
        *(_search_sine(x[:, ::step][:, :_SINE_POINTS], y[:, ::step][:, :_SINE_POINTS]) for step in strides[::-1])
    )


@_started_by(_start_sine)
def damped_sine(x: Any, amplitude: Any, rate: Any, frequency: Any, phase: Any, offset: Any) -> Any:
    """amplitude exp(-rate x) sin(2 pi frequency x + phase) + offset."""
    return amplitude * np.exp(-rate * x) * np.sin(2 * np.pi * frequency * x + phase) + offset
