"""Which ops of `onnx.reference` we replace, at which opsets."""

from onnx.reference.op_run import OpRun

from netrule.ops.reference import opsets as earlier
from netrule.ops.reference.ops import LRN, Loop, Optional, SequenceMap
from netrule.ops.reference.recurrent import GRU, LSTM, RNN
from netrule.ops.reference.resize import Resize, Upsample
from netrule.ops.reference.windows import ConvTranspose, MaxPool

_ALWAYS = (Loop, SequenceMap, Optional, LRN, ConvTranspose, MaxPool, RNN, GRU, LSTM, Resize)
_AT_OPSETS = {
    Upsample: range(7, 10),
    earlier.BatchNormalization: range(7, 14),
    earlier.DequantizeLinear: range(10, 19),
    earlier.RoiAlign: range(10, 16),
    earlier.Scatter: range(9, 11),
    earlier.Squeeze: range(13),
    earlier.Unsqueeze: range(13),
    earlier.Softmax: range(13),
    earlier.LogSoftmax: range(13),
    earlier.Hardmax: range(13),
}


def corrected_ops(opset: int) -> list[type[OpRun]]:
    return [*_ALWAYS, *(op for op, opsets in _AT_OPSETS.items() if opset in opsets)]
