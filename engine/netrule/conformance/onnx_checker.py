"""ONNX's own checker, for the parts of a file that few models have. Importing it is slow."""

from collections.abc import Iterator
from typing import Any

from netrule.conformance.misfit import Misfit
from netrule.conformance.schemas import facts
from netrule.formats.onnx.tensors import DTYPE_NUMBERS


def refusal(type: str, message: Any, ir_version: int) -> str | None:
    """Return why the checker refuses a ModelProto, a ValueInfoProto or a SparseTensorProto."""
    from onnx import checker

    encoded = message if isinstance(message, bytes) else message.SerializeToString()
    context = checker.C.CheckerContext()
    context.ir_version = max(0, min(ir_version, 2**31 - 1))  # The file has 64 bits for it.
    try:
        if type == "ModelProto":
            checker.check_model(encoded)
        elif type == "ValueInfoProto":
            checker.C.check_value_info(encoded, context)
        else:
            checker.C.check_sparse_tensor(encoded, context)
    except (
        checker.ValidationError,
        checker.onnx.shape_inference.InferenceError,
        ValueError,
    ) as why:
        # Out of its model's folder it cannot judge external data, which has a table of its own.
        return None if "stored externally" in str(why) else " ".join(str(why).split())
    return None


def too_new_a_type(dtype: str | None, ir_version: int) -> Iterator[Misfit]:
    needed = facts("onnx")["ir_versions"].get(str(DTYPE_NUMBERS.get(dtype or "")), 0)
    if 0 < ir_version < needed:
        detail = f"{dtype} needs IR version {needed}, and the model has {ir_version}"
        yield Misfit("nonstandard", detail)
