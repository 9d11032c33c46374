"""A function that another version of Python stored gives its answers, or says why it cannot."""

import inspect
import zipfile
from pathlib import Path

import numpy as np
import pytest
from references.functions import make

import fastreg as fr
from fastreg.stored_code import open_code, store_code

STORED = zipfile.ZipFile(Path(__file__).parent / "data/functions.zip")


@pytest.mark.parametrize("name", make())
@pytest.mark.parametrize("version", STORED.namelist())
def test_a_function_from_another_python(version, name):
    original, opened = make()[name], open_code((None, STORED.read(version)))[name]
    for function in (opened, open_code(store_code(opened))):
        assert inspect.signature(function) == inspect.signature(original)
        if (version == "3.11" and name in ("lambda", "straight")) or (version, name) == ("3.12", "lambda"):
            assert function(1.5, 4) == original(1.5, 4)
        else:
            with pytest.raises(RuntimeError, match="another version of Python"):
                function(1.5, 4)


def test_bytecode_from_a_later_python_is_not_run():
    with pytest.raises(RuntimeError, match="another version of Python"):
        open_code(((3, 99), store_code(make())[1]))["lambda"](1.5, 4)


def test_annotations_are_not_evaluated():
    def line(x: Missing, a: Missing) -> Missing:  # noqa: F821
        return a * x

    def double(a: Missing):  # noqa: F821
        return 2 * a

    fit = fr.fit(line, np.arange(4.0), [0, 2, 4, 6], [1])
    assert fit.derive(double).value == pytest.approx(4)
