"""Make the files of a converted graph, and have ONNX check them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netrule.convert.dialect import ConversionDialect
from netrule.convert.input_types import unknown_shapes
from netrule.errors import error
from netrule.formats.onnx.model_file import read_model
from netrule.formats.onnx.model_files import OnnxFiles
from netrule.formats.onnx.tensors import value_info
from netrule.formats.onnx.write import write_skeleton
from netrule.formats.source import Source
from netrule.graph.graph import Graph
from netrule.graph.tensors import Tensor, TensorType

_MOST_ELEMENTS_CHECKED = 1024


@dataclass(frozen=True, eq=False)
class ConvertedFiles(OnnxFiles):
    origins: tuple[Path, ...] = ()
    """The Caffe2 files, which still hold the weights."""

    @property
    def sources(self) -> tuple[Path, ...]:
        return self.origins


def written(
    graph: Graph, dialect: ConversionDialect, types: Sequence[TensorType], origins: tuple[Path, ...]
) -> OnnxFiles:
    """Return the files of a respelt graph, whose inputs and outputs have `types` where known."""
    weights = np.flatnonzero(graph.flow.is_constant & ~graph.blobs.omitted).tolist()
    tensors = {graph.blob_name(b): Tensor(*graph.blobs.tensor[b][:2]) for b in weights}
    file = dialect.empty_file
    encoded = write_skeleton(file, None, replace(graph, declared={}), lambda: types)
    try:
        model = onnx.ModelProto.FromString(encoded)
        _complete_outputs(graph, model, tensors)
        onnx.checker.check_model(_with_weights(model, tensors), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as problem:
        message = f"the converted model is not valid ONNX: {str(problem).splitlines()[0]}"
        raise error("invalid_onnx", message, graph.path) from None
    skeleton = read_model(Source(graph.path, model.SerializeToString()))
    return ConvertedFiles(file, dialect.onnx.external, tensors, skeleton, origins=origins)


def _complete_outputs(graph: Graph, model: Any, tensors: Mapping[str, Tensor]) -> None:
    """Take from ONNX's inference the type of each output that comes after a user's own op."""
    if all(map(_has_rank, model.graph.output)):
        return
    inferred = onnx.shape_inference.infer_shapes(_with_weights(model, tensors), data_prop=True)
    for output, found in zip(model.graph.output, inferred.graph.output, strict=True):
        if not _has_rank(found):
            raise unknown_shapes(graph, f'the rank of the output "{output.name}" is not known')
        output.CopyFrom(found)


def _has_rank(info: Any) -> bool:
    return bool(info.type.tensor_type.HasField("shape"))


def _with_weights(skeleton: Any, tensors: Mapping[str, Tensor]) -> Any:
    """Return the model with its large weights as inputs: checking needs only their types."""
    model = onnx.ModelProto.FromString(skeleton.SerializeToString())
    for name, (type, load, *_) in tensors.items():
        if load and (type.elements or 0) <= _MOST_ELEMENTS_CHECKED:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(load()), name))
        else:
            model.graph.input.add().MergeFromString(value_info(name, type).SerializeToString())
    return model
