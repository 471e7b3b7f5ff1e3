"""The names that a model uses outside its dataflow: in training, annotations and sharding."""

from typing import Any

from netrule.formats.onnx import messages
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.nested import used_names, within
from netrule.formats.protobuf import to_text


def referenced_names(file: ModelFile) -> set[str]:
    """Return the names whose values must stay as they are, under those names."""
    names = trained_names(file).union(*map(training_names, file.header.training_info))
    for annotation in file.graph.header.quantization_annotation:
        names.add(to_text(annotation.tensor_name))
        names.update(to_text(entry.value) for entry in annotation.quant_parameter_tensor_names)
    for record in file.graph.nodes if file.header.configuration else ():
        node = messages.raw("NodeProto").FromString(record)
        names.update(to_text(spec.tensor_name) for spec in within(node, "ShardingSpecProto"))
    return names


def trained_names(file: ModelFile) -> set[str]:
    """Return the initializers that training sets, which are therefore no constants."""
    return {name for info in file.header.training_info for name in _bound(info)}


def training_names(info: Any) -> set[str]:
    return used_names(info) | _bound(info) | {to_text(e.value) for e in info.update_binding}


def _bound(info: Any) -> set[str]:
    return {to_text(entry.key) for entry in (*info.initialization_binding, *info.update_binding)}
