"""Ops that gather regions from the levels of a feature pyramid, and deal them out again."""

import numpy as np

from netrule.graph.program import Op
from netrule.graph.tensors import Array, TensorType
from netrule.ops.families.indexing import check_indices
from netrule.ops.registry import Known, OpError, kernel, shape_rule
from netrule.ops.sizes import Sizes, check_dtype, flat, floats

_MAX_LEVELS = 64


def _levels(op: Op, stage: str) -> range:
    levels = range(op.args[f"{stage}_min_level"], op.args[f"{stage}_max_level"] + 1)
    if not 0 < levels.stop - levels.start <= _MAX_LEVELS:
        raise OpError(f"its {stage} levels must run upwards, and number at most {_MAX_LEVELS}")
    return levels


@shape_rule("CollectRpnProposals")
def collected_type(op: Op, *inputs: Known) -> TensorType:
    count, limit = len(_levels(op, "rpn")), op.args["rpn_post_nms_topN"]
    if len(inputs) != 2 * count:
        raise OpError(f"its {count} levels need {2 * count} inputs, and it has {len(inputs)}")
    total: int | None = 0
    for rois, scores in zip(inputs[:count], inputs[count:], strict=True):
        sizes = Sizes()
        sizes.check("rois", rois, "regions", 5)
        sizes.check("scores", flat(scores), "regions")
        regions = sizes["regions"]
        total = total + regions if total is not None and isinstance(regions, int) else None
    return floats(min(total, limit) if total and limit > 0 else total, 5)


@kernel("CollectRpnProposals")
def collect(op: Op, *inputs: Array) -> Array:
    count, limit = len(inputs) // 2, op.args["rpn_post_nms_topN"]
    best = np.argsort(-np.concatenate(inputs[count:], axis=None), kind="stable")
    regions: Array = np.concatenate(inputs[:count])[best[:limit] if limit > 0 else best]
    return regions


def _distributed_types(op: Op, rois: Known, outputs: int) -> tuple[TensorType, ...]:
    count, sizes = len(_levels(op, "roi")), Sizes()
    if outputs != count + 1:
        needed = len(op.outputs) - outputs + count + 1
        raise OpError(f"its {count} levels need {needed} outputs, and it has {len(op.outputs)}")
    sizes.check("rois", rois, "regions", (4, 5))
    return *[floats(None, 5)] * count, TensorType("int32", (sizes["regions"],))


@shape_rule("DistributeFpnProposals")
def distributed_types(op: Op, rois: Known) -> tuple[TensorType, ...]:
    return _distributed_types(op, rois, len(op.outputs))


@kernel("DistributeFpnProposals")
def distribute(op: Op, rois: Array) -> tuple[Array, ...]:
    args, levels = op.args, _levels(op, "roi")
    rois = np.pad(rois, ((0, 0), (1, 0))) if rois.shape[1] == 4 else rois
    areas = (rois[:, 3:] - rois[:, 1:3] + int(args["legacy_plus_one"])).prod(1)
    if not (areas >= 0).all():
        raise OpError("a region has a negative area")
    doublings = np.log2(np.sqrt(areas) / args["roi_canonical_scale"] + 1e-6)
    level_of = np.floor(args["roi_canonical_level"] + doublings).clip(levels[0], levels[-1])
    restore = np.argsort(np.argsort(level_of, kind="stable"))
    return *[rois[level_of == level] for level in levels], restore.astype(np.int32)


@shape_rule("CollectAndDistributeFpnRpnProposals")
def redistributed_types(op: Op, *inputs: Known) -> tuple[TensorType, ...]:
    rois = collected_type(op, *inputs)
    return rois, *_distributed_types(op, Known(*rois), len(op.outputs) - 1)


@kernel("CollectAndDistributeFpnRpnProposals")
def redistribute(op: Op, *inputs: Array) -> tuple[Array, ...]:
    rois = collect(op, *inputs)
    return rois, *distribute(op, rois)


@shape_rule("BatchPermutation")
def permuted_type(op: Op, x: Known, indices: Known) -> TensorType:
    check_dtype("x", x, "float32")
    if x.shape == ():
        raise OpError("its input x must have at least one axis")
    Sizes(rows=x.shape[0] if x.shape else None).check("indices", indices, "rows", dtype="int32")
    return TensorType("float32", x.shape)


@kernel("BatchPermutation")
def permute(op: Op, x: Array, indices: Array) -> Array:
    check_indices(indices, len(x))
    return x.take(indices, axis=0)
