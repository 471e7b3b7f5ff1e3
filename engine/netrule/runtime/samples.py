"""Find how much of a net is better run on a few samples of a batch at a time.

Early layers have large activations and small weights. Those of a whole batch would go out to
memory between ops, while those of a few samples stay in cache.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from netrule.graph.program import Op
from netrule.graph.tensors import UNKNOWN, TensorType
from netrule.ops.inference import infer_op
from netrule.ops.registry import Known, OpError
from netrule.runtime.constants import Constant, is_concrete
from netrule.runtime.schedule import Schedule, purity

CACHE_BYTES = 4 << 20
"""What one op may read and write, and still find in cache."""
_HAND_OVER_PASSES = 4
# Winograd's method, where a filter takes it, makes the weights up to four times as large.
_FILTER_GROWTH = 3

# If the first size of such an op's result follows that of its data, samples do not mix in it.
_DATA_INPUTS: Mapping[str | None, int | None] = {
    **dict.fromkeys(("Conv", "ConvRelu", "FusedConv", "ConvTranspose", "FC", "FusedFC"), 1),
    **dict.fromkeys(("MaxPool", "AveragePool", "ReduceMean", "PadImage", "ResizeNearest"), 1),
    **dict.fromkeys(("BatchNorm", "FusedBatchNorm", "AffineChannel", "FusedAffineChannel"), 1),
    **dict.fromkeys(("InstanceNorm", "GroupNorm", "LRN", "ChannelShuffle", "BroadcastPRelu"), 1),
    **dict.fromkeys(("Relu", "LeakyRelu", "PRelu", "ReluN", "Clip", "Elu", "Gelu", "Tanh"), 1),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Swish", "HardGated", "Scale", "Dropout"), 1),
    **dict.fromkeys(("Reshape", "Flatten", "Transpose", "Split", "Chunk"), 1),
    **dict.fromkeys(("SoftGated", "Copy", "StopGradient"), 1),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "FusedSum", "FusedConvSum"), 2),
    **dict.fromkeys(("Sum", "SumRelu", "Concat"), None),
}


class Division(NamedTuple):
    head: list[Op]
    """The first ops, less those on constants alone."""
    batch: int
    samples: int
    """How many to run at a time."""


class _Traffic(NamedTuple):
    number: int
    """Of the op, in the schedule."""
    touched: int
    """The bytes of one sample that the op reads and writes."""
    weights: int
    live: int
    """The bytes of one sample that are still wanted after it."""


def divide(
    schedule: Schedule, constants: Mapping[int, Constant], fed: Mapping[int, TensorType], batch: int
) -> Division | None:
    """Return the division that saves the most traffic with memory, if any saves some."""
    traffic = list(_traffic(schedule, constants, fed, batch))
    samples = max(CACHE_BYTES // max((op.touched for op in traffic), default=1), 1)
    if not traffic or samples >= batch:
        return None
    passes = -(-batch // samples)
    saved = accumulate(
        max(op.touched * batch - CACHE_BYTES, 0) - op.weights * (passes - 1) for op in traffic
    )
    gains = [s - op.live * batch * _HAND_OVER_PASSES for s, op in zip(saved, traffic, strict=True)]
    if max(gains) <= 0:
        return None
    head = [schedule.ops[op.number] for op in traffic[: gains.index(max(gains)) + 1]]
    return Division(head, batch, -(-batch // passes))


def _traffic(
    schedule: Schedule, constants: Mapping[int, Constant], fed: Mapping[int, TensorType], batch: int
) -> Iterator[_Traffic]:
    """Go through the ops for as long as they keep samples apart."""
    fixed = {blob: constant.known for blob, constant in constants.items()}
    # The type of one sample, for each blob whose first axis is the batch.
    sample = {
        blob: TensorType(dtype, (1, *shape[1:]))
        for blob, (dtype, shape) in fed.items()
        if dtype == "float32" and shape and shape[0] == batch
    }
    live: set[int] = set()
    for index, op in enumerate(schedule.ops):
        if op.nets or purity(op) != "pure":
            return
        data = [blob for blob in op.inputs if blob not in fixed]
        if data and not _takes_samples(op, data, sample):
            return
        try:
            one, whole = (
                infer_op(op, [fixed.get(b) or Known(*_of(size, sample[b])) for b in op.inputs])
                for size in (1, batch)
            )
        except OpError:
            return
        if not data:
            fixed |= {b: fixed.get(b, Known(*t)) for b, t in zip(op.outputs, one, strict=True)}
            continue
        for blob, part, type in zip(op.outputs, one, whole, strict=True):
            if blob in schedule.last_read or blob in schedule.results:
                if not (is_concrete(part) and (_of(1, part), _of(batch, part)) == (part, type)):
                    return
                sample[blob] = part
                live.add(blob)
        live -= schedule.unread_after(index) - schedule.results
        touched = sum(sample.get(blob, UNKNOWN).bytes or 0 for blob in (*data, *op.outputs))
        weights = sum(_weight_bytes(fixed[blob]) for blob in op.inputs if blob in fixed)
        yield _Traffic(index, max(touched, 1), weights, sum(sample[b].bytes or 0 for b in live))


def _takes_samples(op: Op, data: list[int], sample: Mapping[int, TensorType]) -> bool:
    if op.kind not in _DATA_INPUTS or op.args.get("training") or not sample.keys() >= set(data):
        return False
    ranks = {len(sample[blob].shape or ()) for blob in data}
    others = op.inputs[_DATA_INPUTS[op.kind] or len(op.inputs) :]
    return len(ranks) == 1 and set(others).isdisjoint(data)


def _of(batch: int, sample: TensorType) -> TensorType:
    return TensorType(sample.dtype, (batch, *(sample.shape or ())[1:]))


def _weight_bytes(weight: Known) -> int:
    is_window = weight.shape is not None and weight.shape.count(1) < 2 and len(weight.shape) == 4
    return (TensorType(weight.dtype, weight.shape).bytes or 0) * (
        _FILTER_GROWTH if is_window else 1
    )
