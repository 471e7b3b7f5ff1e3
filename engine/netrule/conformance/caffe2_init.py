"""The faults of an init net: in its ops, and in the tensors that it stores."""

from collections.abc import Iterator

import numpy as np

from netrule.conformance.caffe2_ops import op_misfits
from netrule.conformance.misfit import Misfit
from netrule.errors import NetruleError
from netrule.formats import wire
from netrule.formats.caffe2.net_file import VALUES, values_length
from netrule.formats.caffe2.storage import GIVEN
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tensors import TensorType

_MOST_BYTES_READ = 1 << 16


def init_misfits(graph: Graph) -> Iterator[Misfit]:
    if graph.init is None:
        return
    init = graph.init()
    for cause, detail, op, _ in op_misfits(init):
        is_doubt = cause in ("unknown_type", "misspelt_argument")
        where = f"{init.describe_op(op)} of the init net"
        yield Misfit("suspect_init_op" if is_doubt else "broken_init_op", f"{where} {detail}")
    blobs = graph.blobs
    for blob in np.flatnonzero(blobs.alive & (blobs.net == MAIN_NET)).tolist():
        tensor = blobs.tensor[blob]
        if not (tensor and tensor.load and tensor.fill in GIVEN):
            continue
        stored = init.settings[init.ops.settings[tensor.record]].stored
        length = sum(values_length(a.encoded) for a in stored if a.name == "values")
        if not _is_plausible(tensor.type, length - len(VALUES)):
            try:
                tensor.load()
            except NetruleError as problem:
                detail = problem.diagnostics[0].message.partition("is damaged: ")[2]
                yield Misfit("tensor", detail, blob=blob)


def _is_plausible(type: TensorType, length: int) -> bool:
    """Whether so many bytes can hold the values, as Caffe2 writes them. If not, they are read."""
    if (count := type.elements) is None:
        return False
    if type.dtype in ("float32", "float64"):
        return length == 5 * count
    if type.dtype in ("uint8", "quint8"):
        return length == len(wire.header(1, count)) + count
    return length > _MOST_BYTES_READ and length >= 2 * count
