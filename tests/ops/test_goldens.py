"""Every op case that real Caffe2 answered: the values on both backends, and the types."""

from functools import cache

import numpy as np
import pytest

from netrule.formats.discovery import open_model
from netrule.graph.tensors import TensorType, type_of
from netrule.graph.to_program import to_program
from netrule.ops.inference import infer
from netrule.runtime import Runner
from support.shared import SHARED, needs_shared

OPS = SHARED / "goldens" / "ops"
pytestmark = [
    needs_shared,
    pytest.mark.parametrize("op_type", sorted(path.stem for path in OPS.glob("*.npz"))),
]


@cache
def cases(op_type):
    with np.load(OPS / f"{op_type}.npz") as file:
        arrays = dict(file)

    def under(prefix):
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    names = sorted({key.split("/")[0] for key in arrays})
    programs = (to_program(open_model(arrays[f"{n}/net"].tobytes()).graph()) for n in names)
    return [
        (name, program, under(f"{name}/in/"), under(f"{name}/out/"))
        for name, program in zip(names, programs, strict=True)
    ]


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_values(op_type, backend):
    for case, program, inputs, expected in cases(op_type):
        results = Runner(program, backend=backend).run(inputs, list(expected))
        steps = [a.get("Y_scale") or a.get("scale") for a in (op.args for op in program.ops)]
        step = next(filter(None, reversed(steps)), 0) if op_type.startswith("Int8") else 0
        for name, value in expected.items():
            tolerance = 1e-4 if value.dtype.kind == "f" else 0
            np.testing.assert_allclose(
                results[name], value, tolerance, max(tolerance, step), err_msg=case, strict=True
            )


def inferred(program, inputs, blur):
    sources = {**program.weights, **program.inputs}
    given = {sources[name]: blur(type_of(value)) for name, value in inputs.items()}
    types = infer(program, given, strict=True)
    return {name: types[blob] for name, blob in program.outputs.items()}


def symbolic(type):
    """Name each leading size after its value, so that a claim about it can be checked."""
    has_batch = type.shape and type.shape[0] > 0
    return type._replace(shape=(str(type.shape[0]), *type.shape[1:])) if has_batch else type


BLURS = {
    "exact": lambda type: type,
    "symbolic": symbolic,
    "rank": lambda type: type._replace(shape=(None,) * len(type.shape)),
    "unknown": lambda type: TensorType(),
}


@pytest.mark.parametrize("blur", BLURS)
def test_what_inference_claims_is_true(op_type, blur):
    for case, program, inputs, expected in cases(op_type):
        for name, (dtype, shape) in inferred(program, inputs, BLURS[blur]).items():
            real = type_of(expected[name])
            assert dtype in (None, real.dtype), case
            if shape is not None:
                for dim, size in zip(shape, real.shape, strict=True):
                    assert dim is None or int(dim) == size, case


# Their sizes follow from the values of some inputs.
SIZED_BY_VALUES = {
    *("BoxWithNMSLimit", "CollectAndDistributeFpnRpnProposals", "GenerateProposals"),
    *("ConstantFill", "Expand", "Range", "Reshape", "ResizeNearest", "Slice", "Split", "Tile"),
    *("TopK", "UpsampleBilinear", "If", "While"),
}


def test_exact_inputs_give_exact_types(op_type):
    for case, program, inputs, expected in cases(op_type):
        takes_values = op_type in SIZED_BY_VALUES or op_type.startswith("GivenTensor")
        if takes_values and (len(inputs) > 1 or any(x.size < 9 for x in inputs.values())):
            continue
        real = {name: type_of(value) for name, value in expected.items()}
        assert inferred(program, inputs, BLURS["exact"]) == real, case
