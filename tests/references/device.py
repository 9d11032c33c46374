"""What the tests of the GPU path share."""

import importlib.util
import os
from types import SimpleNamespace

import numpy as np
import pytest

from fastreg.inputs.resident import DeviceArray

HAS_EXTRA = importlib.util.find_spec("numba_cuda_mlir") is not None
HAS_CARD = HAS_EXTRA and importlib.import_module("numba_cuda_mlir.cuda").is_available()
SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"

on_gpu = pytest.mark.skipif(not (HAS_CARD or SIMULATED), reason="runs in test_on_the_simulator, or with a card")


def to_device(values):
    """An array that only shows the CUDA array interface."""
    array = DeviceArray.of(values.T).T if np.isfortran(values) else DeviceArray.of(values)
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)


def to_host(array):
    return DeviceArray.described(array.__cuda_array_interface__, array).to_host()


def assert_agree(gpu, cpu, rtol=1e-6, fetch=np.asarray):
    for name in ("status", "n_obs", "params", "stderr", "rss"):
        np.testing.assert_allclose(fetch(getattr(gpu, name)), getattr(cpu, name), rtol=rtol, err_msg=name)
