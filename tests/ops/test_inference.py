import numpy as np
import pytest

from netrule.errors import NetruleError
from netrule.graph.tensors import TensorType
from netrule.ops.cost import flops
from netrule.ops.inference import infer
from netrule.ops.sample_inputs import sample_inputs
from support.op_nets import op, program, stored

CONV = op("Conv", "x w", "y", kernel=3)
FILTER = stored("w", np.ones((4, 2, 3, 3)))


def type_of_y(net, **shapes):
    given = {net.inputs[name]: TensorType("float32", shape) for name, shape in shapes.items()}
    return infer(net, given, strict=True)[net.final["y"]]


def test_conv_of_an_unknown_input():
    net = program(CONV, init=[FILTER])
    assert infer(net, {})[net.final["y"]] == ("float32", (None, 4, None, None))


def test_strict_inference_names_the_op():
    with pytest.raises(NetruleError, match=r"op 0 \(Conv\).*3 and 2"):
        type_of_y(program(CONV, init=[FILTER]), x=(1, 3, 8, 8))


def test_two_symbols_broadcast_to_an_unknown_size():
    assert type_of_y(program(op("Add", "a b", "y")), a=("N", 3), b=("N2", 1)).shape == (None, 3)


def test_a_symbolic_batch_passes_through_shape_arithmetic():
    net = program(
        op("Shape", "x", "batch", axes=[0]),
        op("Concat", "batch rest", "shape sizes", axis=0),
        op("Reshape", "x shape", "y old"),
        init=[stored("rest", [-1])],
    )
    assert type_of_y(net, x=("N", 3, 4)).shape == ("N", 12)


def test_a_multiply_add_is_two_operations():
    x, w, y = (TensorType("float32", s) for s in ((1, 2, 3, 3), (4, 2, 3, 3), (1, 4, 1, 1)))
    assert flops(program(CONV, init=[FILTER]).ops[0], [x, w], [y]) == 2 * 4 * 18


def test_samples_fit_the_weights():
    init = [FILTER, stored("m", np.ones((1, 4 * 5 * 5))), stored("b", [0.0])]
    (x,) = sample_inputs(program(CONV, op("FC", "y m b", "z"), init=init), 0).values()
    assert x.shape == (1, 2, 7, 7)
    assert x.min() < 0 < x.max()


def test_sample_indices_are_valid():
    net = program(op("Gather", "table i", "y"), init=[stored("table", np.ones((2, 3)))])
    assert set(sample_inputs(net, 0)["i"].flat) <= {0, 1}


def test_no_sample_asks_for_a_shape():
    with pytest.raises(NetruleError, match="--input x="):
        sample_inputs(program(op("Conv", "x w", "y", kernel=2), init=[FILTER]), 0)
