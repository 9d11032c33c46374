"""The result for inputs that were on the GPU."""

import importlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..inputs.layout import Layout
from ..inputs.resident import DeviceArray
from ..kernels import record
from ..results.base import find_parameter
from ..results.estimates import Estimates
from ..results.schema import Output, members_of, mirror, result_class


def deliver(
    example: Any,
    kind: type,
    estimates: Estimates,
    layout: Layout,
    names: tuple[str, ...],
    build: Callable[[Estimates], Any],
    fixed: Mapping[str, Any] = {},
) -> Any:
    """The result, where the inputs were. `build` makes the ordinary `kind`; `fixed` values join the estimates."""
    if example is None:
        return build(estimates)
    place = {"_library": type(example).__module__.partition(".")[0], "_device": getattr(example, "device", None)}
    parts = {"_kind": kind, "_estimates": estimates, "_layout": layout, "_build": build, "_fixed": fixed}
    return mirror(DeviceFit, kind)(names=names, **place, **parts)


@result_class
class DeviceFit:
    """A fit whose arrays are on the GPU, in the library of its inputs.

    `params`, `stderr`, `result[name]`, `ok` and the fields of the kernel's record never leave the device. Other arrays
    are computed by `to_host()` and sent back, and methods are that result's own, so they return NumPy arrays.
    """

    names: tuple[str, ...] = ()
    _kind: type
    _library: str
    _device: Any
    _estimates: Estimates
    _layout: Layout
    _build: Callable[[Estimates], Any]
    _fixed: Mapping[str, Any]

    @cached_property
    def _on_host(self) -> Any:
        return self._build(Estimates(np.asarray(self._estimates.table), np.asarray(self._estimates.inverses)))

    def to_host(self) -> Any:
        """The ordinary result. Its methods that need the data copy them from the device, a chunk at a time."""
        return self._on_host

    def _export(self, array: DeviceArray) -> Any:
        """CuPy and PyTorch take the memory as it is, and keep `array` alive."""
        if self._library == "torch":
            return importlib.import_module("torch").as_tensor(array, device=self._device)
        if self._library in ("jax", "jaxlib"):  # which would not, and wants its arrays aligned
            aligned = array.copy()
            return importlib.import_module("jax.numpy").array(aligned, copy=True).block_until_ready()
        return importlib.import_module("cupy").asarray(array) if self._library == "cupy" else array

    def _shaped(self, rows: Any) -> Any:
        """(fits,) or (k, fits) values, in the shape of the batch."""
        return self._export(rows.T.reshape((*self._layout.shape, *rows.shape[:-1])))

    def _among_all(self, free: Any, fixed: Mapping[str, Any]) -> Any:
        rows = (free[j] for j in range(len(free)))
        return (
            DeviceArray.stack([fixed[name] if name in fixed else next(rows) for name in self.names]) if fixed else free
        )

    @cached_property
    def _params(self) -> Any:
        return self._among_all(self._estimates.params, self._fixed)

    @property
    def params(self) -> Any:
        return self._shaped(self._params)

    @cached_property
    def stderr(self) -> Any:
        return self._shaped(self._among_all(self._estimates.stderr, dict.fromkeys(self._fixed, np.nan)))

    @cached_property
    def ok(self) -> Any:
        statuses: Any = self._estimates.table[record.STATUS]
        return self._shaped(statuses.is_zero())

    def __getitem__(self, name: str) -> Any:
        return self._shaped(self._params[find_parameter(self.names, name, self._kind)])

    def _read(self, name: str) -> Any:
        declared = members_of(self._kind)[name]
        if not isinstance(declared, Output):
            return getattr(self._on_host, name)
        if declared.field is not None:
            row = self._estimates.table[declared.field]
            return self._shaped(row if row.dtype == declared.dtype else row.astype(declared.dtype))
        values = getattr(self._on_host, name)
        return None if values is None else self._export(DeviceArray.of(values))

    def _call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return getattr(self._on_host, name)(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a result on the GPU cannot be pickled; pickle its to_host()")

    def __repr__(self) -> str:
        return f"<DeviceFit of {', '.join(self.names)}; batch {self._layout.shape}>"
