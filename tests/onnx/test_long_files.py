"""A file that is too large to hold is read through a moving window."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import netrule
from netrule.errors import NetruleError
from netrule.formats.source import Source
from support.onnx_files import parse


def test_every_form_and_length_of_initializer_is_read_right(tmp_path):
    random, model, values = np.random.default_rng(0), parse("g (float x) => (float x) {}"), {}
    for number in range(400):
        count = int(random.choice([0, 1, 31, 1000, 1020, 1024, 4090, 5000, 20_000]))
        dtype, name = (
            random.choice(["float32", "int64", "uint8"]),
            str(number) * random.integers(1, 60),
        )
        values[name] = value = random.integers(
            0, 100, (1,) * random.integers(10) + (count,)
        ).astype(dtype)
        tensor = numpy_helper.from_array(value, name)
        if number % 4 == 1:
            tensor = helper.make_tensor(name, tensor.data_type, value.shape, value)
        elif number % 4 == 2:
            tensor.doc_string = "after the values"
        model.graph.initializer.append(tensor)
    onnx.save(model, tmp_path / "net.onnx")
    tensors = netrule.load(tmp_path / "net.onnx").files.tensors
    assert list(tensors) == list(values)
    for name, value in values.items():
        np.testing.assert_array_equal(tensors[name].load(), value, strict=True)


@pytest.mark.parametrize("size", [0, 3 << 20])
def test_a_change_during_a_pass_is_reported(tmp_path, size):
    path = tmp_path / "net.onnx"
    path.write_bytes(bytes(2 << 20))
    source = Source(str(path), path)
    path.write_bytes(bytes(size))
    with pytest.raises(NetruleError, match="has changed"), source.window() as window:
        window.cover(1 << 20, 100)
