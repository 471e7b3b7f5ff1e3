"""Which results of ONNX ops are sure enough to be written into a model."""

from collections.abc import Sequence

from netrule.formats.onnx.quirks import EXACT, RUNTIMES_DIFFER
from netrule.graph.program import Op
from netrule.ops.registry import Known, is_onnx


def is_exact_on_reference(op: Op) -> bool:
    """Return whether the op is so plain that `onnx.reference` gives what any runtime would."""
    node = op.args["node"]
    return not node.domain and not node.is_call and node.type in EXACT


def why_runtimes_differ(op: Op, inputs: Sequence[Known]) -> str:
    """Return what ONNX leaves to the runtime in an op, or ""."""
    if not is_onnx(op):
        return ""
    type, dtypes = op.args["node"].type, " ".join(x.dtype or "" for x in inputs)
    for case in RUNTIMES_DIFFER:
        if type in case["types"] and case["types"][type] in dtypes:
            return str(case["reason"])
    return ""
