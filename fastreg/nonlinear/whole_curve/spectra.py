"""Fourier transforms. The inverse of a product of two is a convolution; any other use goes through the matrix."""

from functools import partial
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from .array import Traced, as_traced, graph_of, is_symbolic, plain
from .filters import convolve_in_full, without_rounding
from .functions import pad
from .handlers import handles
from .sums import times_matrix

_LONGEST_MATRIX = 1024


def _transform_by_matrix(name: str, array: Traced, n: int) -> Traced:
    if n > _LONGEST_MATRIX:
        raise Untraceable(f"it uses the spectrum of more than {_LONGEST_MATRIX:,} points, and not only to convolve")
    transform, units = getattr(np.fft, name), np.eye(len(array))
    if name == "irfft":
        return times_matrix(transform(units, n).T, array.real) + times_matrix(transform(1j * units, n).T, array.imag)
    return times_matrix(transform(units, n).T, array)


class Spectrum(Traced):
    """The transform `name` of a `signal`. Its own elements are worked out only if they are asked for."""

    def __init__(self, name: str, signal: Traced) -> None:
        super().__init__(signal.graph)
        self.name, self.signal = name, signal

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.signal) // 2 + 1 if self.name == "rfft" else len(self.signal),)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(complex)

    @property
    def places(self) -> np.ndarray:
        if self._places is None:
            self._places = _transform_by_matrix(self.name, self.signal, len(self.signal)).places
        return self._places

    @property
    def is_pending(self) -> bool:
        return self._places is None

    def _signal_of(self, other: Any) -> Any:
        """What `other` is the same transform of, if that is known."""
        if type(other) is Spectrum and other.is_pending:
            return other.signal if (other.name, len(other.signal)) == (self.name, len(self.signal)) else None
        if is_symbolic(other) or np.shape(other) != self.shape:
            return None
        values = np.asarray(plain(other))
        signal = getattr(np.fft, f"i{self.name}")(values, len(self.signal))
        if not np.allclose(getattr(np.fft, self.name)(signal), values, rtol=0, atol=1e-13 * np.abs(values).max()):
            return None
        is_real = np.abs(signal.imag).max() <= 1e-15 * np.abs(signal).max()
        return without_rounding(signal.real if is_real else signal)

    def times(self, other: Any) -> "Spectrum | None":
        if not np.ndim(other) and (self.name == "fft" or not np.iscomplexobj(other)):
            return Spectrum(self.name, self.signal * other)
        if (signal := self._signal_of(other)) is None:
            return None
        full, n = convolve_in_full(self.signal, signal, by_fft=True), len(self.signal)
        return Spectrum(self.name, full[:n] + pad(full[n:], (0, 1)))


def multiply_spectra(a: Any, b: Any) -> Any:
    """None unless the product is a spectrum again."""
    spectrum, other = (a, b) if type(a) is Spectrum else (b, a)
    return spectrum.times(other) if type(spectrum) is Spectrum and spectrum.is_pending else None


def _sized(a: Any, n: int | None, axis: int) -> Traced:
    a = as_traced(graph_of(a), a)
    if a.ndim != 1:
        raise Untraceable("it takes the Fourier transform of an array with several axes")
    return a.copy() if n is None else pad(a[:n], (0, max(n - len(a), 0)))


def _forward(name: str, a: Any, n: int | None = None, axis: int = -1) -> Spectrum:
    return Spectrum(name, _sized(a, n, axis))


def _inverse(name: str, a: Any, n: int | None = None, axis: int = -1) -> Any:
    n = n or (2 * (len(a) - 1) if name == "rfft" else len(a))
    if type(a) is Spectrum and a.is_pending and (a.name, len(a.signal)) == (name, n):
        return a.signal.copy() if name == "rfft" else a.signal + 0j
    return _transform_by_matrix(f"i{name}", _sized(a, None, axis), n)


for _name in ("fft", "rfft"):
    handles("fft", _name)(partial(_forward, _name))
    handles("fft", f"i{_name}")(partial(_inverse, _name))
handles("fftpack", "fft")(partial(_forward, "fft"))
handles("fftpack", "ifft")(partial(_inverse, "fft"))
