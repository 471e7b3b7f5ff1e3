"""Which results of ONNX ops are sure enough to be written into a model."""

from __future__ import annotations

from collections.abc import Sequence

from netrule.graph.program import Op
from netrule.ops.registry import Known, is_onnx

_ELEMENTWISE = """
    Abs Add BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Clip Cos Div Erf
    Exp Floor Log Max Min Mod Mul Neg Pow QuantizeLinear Reciprocal Relu Round Sigmoid Sign Sin Sqrt
    Sub Sum Tanh"""
_COMPARISONS = "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Where Xor"
_MOVEMENT = """
    Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND Identity
    NonZero Range Reshape ScatterElements ScatterND Shape Size Slice Split Squeeze Tile Transpose
    Trilu Unsqueeze"""
_REDUCTIONS = "ArgMax ArgMin CumSum MatMul ReduceMax ReduceMin ReduceProd ReduceSum"
_EXACT_ON_REFERENCE = frozenset(f"{_ELEMENTWISE} {_COMPARISONS} {_MOVEMENT} {_REDUCTIONS}".split())


def is_exact_on_reference(op: Op) -> bool:
    """Return whether the op is so plain that `onnx.reference` gives what any runtime would."""
    node = op.args["node"]
    return not node.domain and not node.is_call and node.type in _EXACT_ON_REFERENCE


def why_runtimes_differ(op: Op, inputs: Sequence[Known], results: Sequence[str | None]) -> str:
    """Return what ONNX leaves to the runtime in an op whose results have these dtypes, or ""."""
    if not is_onnx(op):
        return ""
    type, dtypes = op.args["node"].type, {x.dtype or "" for x in inputs}
    if type in ("Resize", "Upsample") or (type == "Range" and any("float" in d for d in dtypes)):
        return "takes a size from float arithmetic, which runtimes round differently"
    if type in ("Cast", "CastLike") and (inputs[0].dtype == "string") != (results[0] == "string"):
        return "converts between numbers and text, which runtimes spell differently"
    return ""
