"""Which results of ONNX ops are sure enough to be written into a model."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from functools import cache

from netrule.graph.program import Op
from netrule.ops.registry import Known, is_onnx
from netrule.resources import SCHEMA


@cache
def _exact_on_reference() -> frozenset[str]:
    groups = tomllib.loads((SCHEMA / "onnx_exact.toml").read_text("utf-8"))
    return frozenset().union(*groups.values())


def is_exact_on_reference(op: Op) -> bool:
    """Return whether the op is so plain that `onnx.reference` gives what any runtime would."""
    node = op.args["node"]
    return not node.domain and not node.is_call and node.type in _exact_on_reference()


def why_runtimes_differ(op: Op, inputs: Sequence[Known]) -> str:
    """Return what ONNX leaves to the runtime in an op, or ""."""
    if not is_onnx(op):
        return ""
    type, dtypes = op.args["node"].type, {x.dtype or "" for x in inputs}
    if type in ("Resize", "Upsample") or (type == "Range" and any("float" in d for d in dtypes)):
        return "takes a size from float arithmetic, which runtimes round differently"
    if type in ("Cast", "CastLike") and "string" in dtypes:
        return "converts between numbers and text, which runtimes spell differently"
    return ""
