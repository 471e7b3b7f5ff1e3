"""The table `misfits`: where a file departs from what its format's own library demands."""

from collections.abc import Iterator

from netrule.conformance.misfit import Misfit
from netrule.graph.graph import Graph
from netrule.inspection import Columns, as_columns


def misfits(graph: Graph) -> Columns:
    return as_columns(Misfit._fields, _onnx(graph) if graph.format == "onnx" else _caffe2(graph))


def _onnx(graph: Graph) -> Iterator[Misfit]:
    from netrule.conformance import onnx_file, onnx_nodes, onnx_tensors

    yield from onnx_file.file_misfits(graph)
    yield from onnx_nodes.node_misfits(graph)
    yield from onnx_tensors.initializer_misfits(graph)


def _caffe2(graph: Graph) -> Iterator[Misfit]:
    from netrule.conformance import caffe2_init, caffe2_ops

    yield from caffe2_ops.op_misfits(graph)
    yield from caffe2_init.init_misfits(graph)
