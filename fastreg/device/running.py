"""One call's use of the GPU."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..annotations import Device
from ..inputs.arrays import is_on_device
from ..inputs.batch import ALL, Batch, Part, Source
from ..inputs.resident import DeviceArray
from ..kernels import record
from ..kernels.gpu.backend import MAX_PARAMETERS, Backend, load_backend
from ..kernels.qr import triangle_size
from ..results.estimates import Estimates
from ..runner import Runner, one_of, require_memory
from .streams import STREAMS, Stream, borrow_streams

# A GPU needs far larger chunks than a core, and data that are there already need no staging.
STREAMED_WIDTH, RESIDENT_WIDTH = 2.0**-4, 2.0**-9
_STATUS_AND_DOUBT = slice(record.STATUS, record.DOUBT + 1, record.DOUBT - record.STATUS)
_NESTING, _PLAIN = {tuple, list, dict}, {np.ndarray, type(None), float, int}


def _first_on_device(values: Iterable[Any]) -> Any:
    """Among `values` and what they hold, or None. A list of numbers may be long, so only its start is searched."""
    for value in values:
        if type(value) in _NESTING:
            if (found := _first_on_device(value.values() if type(value) is dict else value[:200])) is not None:
                return found
        elif type(value) not in _PLAIN and is_on_device(value):
            return value
    return None


def choose_gpu(device: str | None, *inputs: Any) -> "Gpu | None":
    """The GPU if it is asked for, or by default if an input is there already."""
    example = _first_on_device(inputs)
    if device is None and example is None:
        return None
    one_of(device or "cuda", "device", Device)
    if device == "cpu" and example is not None:
        raise ValueError("device='cpu', but an input is on the GPU; copy it to the host first")
    return None if device == "cpu" else Gpu(load_backend(), example)


class InPlace(Source):
    """A source whose chunks are left as they are: in their own dtype, and on the device if they are there."""

    def __init__(self, source: Source) -> None:
        self.__dict__.update(source.__dict__)

    def take(self, fits: Any, rows: slice = ALL) -> Any:
        return self.raw(fits, rows)


def _is_resident(source: Source) -> bool:
    return type(source.flat) is DeviceArray


class Gpu:
    """`example` is an input that was on the device already, if any."""

    def __init__(self, backend: Backend, example: Any) -> None:
        self.backend, self.example = backend, example
        if example is not None:
            backend.wait()  # the inputs may be the output of work on any stream

    def adopt(self, value: Any) -> Any:
        """`value`, with each array in it that is on the device as a `DeviceArray`."""
        if type(value) in _NESTING and _first_on_device([value]) is not None:
            if isinstance(value, Mapping):
                return {key: self.adopt(item) for key, item in value.items()}
            return type(value)(map(self.adopt, value))
        if not is_on_device(value):
            return value
        self._require_this_card(value)
        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ValueError(
                "an array on the GPU has a mask of missing values, which is not read; "
                "put NaN in their place, as with cuDF's .astype('float64').to_cupy(na_value=float('nan'))"
            )
        array = DeviceArray.described(interface, value)
        if min(array.strides, default=0) < 0:
            raise ValueError("an array on the GPU has a reversed axis; make it contiguous")
        if any(step % array.dtype.itemsize for step in (array.address, *array.strides)):
            raise ValueError("an array on the GPU is not aligned; copy it")
        return array

    def _require_this_card(self, array: Any) -> None:
        device = getattr(array, "device", None)
        number = getattr(device, "id", getattr(device, "index", None))  # as CuPy and JAX, or PyTorch, name it
        if isinstance(number, int) and number != self.backend.number:
            raise ValueError(
                f"an input is on GPU {number}, but this process fits on GPU {self.backend.number}; "
                "move it there, or choose the card with CUDA_VISIBLE_DEVICES"
            )

    def leave_in_place(self, batch: Batch, traces_x: bool) -> Batch:
        """The batch as the kernels read it. Sigma is not made weights, unless it comes in a long table.

        If the host `traces_x`, it reads an x that the fits share. It also reads such a start, bound or fixed value.
        """
        if batch.is_chunked:
            raise ValueError("device='cuda' takes arrays in memory or memory maps, not Dask arrays")
        if type(batch) is not Batch:
            if self.example is not None:
                raise ValueError("by= takes a long table, and values for its groups, on the host")
            return batch
        data = {"y": batch.y, "the weights": batch.weights} | ({} if traces_x else {"X": batch.x[0]})
        for name, source in data.items():
            if source is not None and type(source.original) is DeviceArray and source.flat is None:
                raise ValueError(
                    f"the batch axes of {name} cannot be flattened without a copy; make it contiguous, with all of them"
                )

        def choose(source: Source) -> Source:
            return (
                InPlace(source) if source in data.values() or (_is_resident(source) and not source.shared) else source
            )

        in_place = batch.map_sources(choose, batch.layout)
        in_place.is_sigma = False
        return in_place

    def run(
        self,
        batch: Batch,
        k: int,
        width: float,
        runner: Runner,
        work: Callable[[Part, Stream, Estimates], None],
        has_marks: bool = False,
    ) -> tuple[Estimates, bool]:
        """Have `work` fill the estimates a chunk at a time. Also tells whether any fit is not OK, or is in doubt."""
        if not 0 < k <= MAX_PARAMETERS:
            raise ValueError(f"the GPU takes from 1 to {MAX_PARAMETERS} free parameters, not {k}; use device='cpu'")
        estimates = Estimates(
            *(self.empty_table(rows, batch.count) for rows in (record.PARAMS + (2 + has_marks) * k, triangle_size(k)))
        )

        def one_chunk(part: Part) -> bool:
            with np.errstate(all="ignore"):
                stream, out = idle.pop(), estimates.output_for(part.fits)
                try:
                    with stream.results(out) as on_device:
                        work(part, stream, on_device)
                        is_troubled = stream.any_positive(DeviceArray.of(on_device.table)[_STATUS_AND_DOUBT])
                finally:
                    idle.append(stream)
            if not isinstance(part.fits, slice):
                estimates.store(part.fits, out)
            return is_troubled

        streams = (
            1
            if self.backend.simulated or width < STREAMED_WIDTH
            else runner.threads or min(max(runner.workers, 3), STREAMS)
        )
        runner = runner._replace(threads=streams)
        parts = batch.parts(width, runner)
        with borrow_streams(self.backend, min(streams, len(parts))) as idle:
            is_troubled = any(runner.map(one_chunk, parts))
        self.backend.wait(self.backend.common_stream)  # for the checksums, before the user may change an input
        return estimates, is_troubled

    def empty_table(self, fields: int, count: int) -> Any:
        """For results, which stay on the device if an input was there."""
        if self.example is not None:
            return DeviceArray.empty((fields, count))
        require_memory(fields * count, f"the results of {count:,} fits")
        return np.empty((fields, count))

    def width_for(self, batch: Batch, values_per_row: int) -> float:
        """For `Batch.parts`."""
        data = [source for source in batch.sources() if source.core_shape]
        stays = self.example is not None and all(_is_resident(source) or source.shared for source in data)
        return RESIDENT_WIDTH if stays else STREAMED_WIDTH * values_per_row
