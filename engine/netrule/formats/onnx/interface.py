"""The types of a model's inputs and outputs, when the user gives sizes or cuts it."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace

from google.protobuf.message import DecodeError

from netrule.errors import error
from netrule.formats.onnx import messages
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.nested import within
from netrule.formats.onnx.tensors import read_type, value_info
from netrule.formats.protobuf import to_text
from netrule.graph.tensors import Tensor, TensorType


def with_input_types(
    file: ModelFile, given: Mapping[str, TensorType], others: Mapping[str, TensorType]
) -> ModelFile:
    """Return the model with types `given` to its inputs, and to `others`, which become inputs.

    Rules rely on these types, so the file states them. `others` has what is known of those already.
    If a fixed size changes, the sizes stated for results no longer hold, and are forgotten.
    """
    header = deepcopy(file.graph.header)
    listed = {to_text(info.name): info for info in header.input}
    for name, type in others.items():
        listed[name] = header.input.add()
        stated = (i for i in header.value_info if to_text(i.name) == name and not type.dtype)
        listed[name].CopyFrom(next(stated, value_info(name, type)))
    is_resized = False
    for name in filter(listed.__contains__, given):
        info, old = listed[name], read_type(listed[name])
        new = _merged(name, old, given[name], file.source.name)
        if old.shape is None or old.dtype is None:
            if new != old:
                info.type.CopyFrom(value_info(name, new).type)
            continue
        for dim, was, size in zip(
            info.type.tensor_type.shape.dim, old.shape, new.shape or (), strict=True
        ):
            if size != was:
                is_resized |= isinstance(was, int)
                dim.ClearField("dim_param")
                dim.dim_value = size
    nodes = file.graph.nodes
    if is_resized:
        nodes = list(map(_without_sizes, nodes))
        header.ClearField("value_info")
        for info in header.output:
            if source := listed.get(to_text(info.name)):
                info.type.CopyFrom(source.type)
                continue
            for dim in info.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")
    if header == file.graph.header:
        return file
    return replace(file, graph=replace(file.graph, header=header, nodes=nodes))


def _without_sizes(record: bytes) -> bytes:
    node = messages.raw("NodeProto").FromString(record)
    graphs = list(within(node, "GraphProto"))
    for graph in graphs:
        graph.ClearField("value_info")
        for dim in within(graph, "Dimension"):
            dim.ClearField("dim_value")
    return node.SerializeToString() if graphs else record


def with_value_info(
    file: ModelFile, tensors: Mapping[str, Tensor], names: Collection[str]
) -> ModelFile:
    """Return the model with the types that ONNX infers for some values, such as sequences."""
    import onnx

    header = deepcopy(file.graph.header)
    try:
        model = onnx.ModelProto.FromString(file.header.SerializeToString())
        graph, listed = model.graph, {to_text(info.name) for info in header.input}
        graph.MergeFromString(header.SerializeToString())
        for name in tensors.keys() - listed:
            graph.input.add().MergeFromString(
                value_info(name, tensors[name].type).SerializeToString()
            )
        graph.node.extend(map(onnx.NodeProto.FromString, file.graph.nodes))
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    except (
        DecodeError,
        ValueError,
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
    ):
        return file
    wanted = set(names) - {to_text(info.name) for info in header.value_info}
    for info in inferred:
        if info.name in wanted:
            header.value_info.add().MergeFromString(info.SerializeToString())
    return replace(file, graph=replace(file.graph, header=header))


def check_typed(file: ModelFile, original: ModelFile) -> None:
    """Refuse a model with a new input or output of unknown type, which no runtime would load."""
    header, old = file.graph.header, original.graph.header
    known = {info.name for info in (*old.input, *old.output)}
    for info in (*header.input, *header.output):
        if info.name not in known and not info.type.ByteSize():
            name = to_text(info.name)
            message = f'the type of "{name}" is unknown, and ONNX needs it for an input or output'
            help = f"cut at another value, or for an input give it: --input {name}=1,3:float32"
            raise error("unknown_type", message, file.source.name, help)


def _merged(name: str, old: TensorType, given: TensorType, path: str) -> TensorType:
    dtypes_differ = old.dtype and given.dtype and old.dtype != given.dtype
    if old.shape is None or given.shape is None:
        shape = given.shape if old.shape is None else old.shape
    else:
        pairs = zip(old.shape, given.shape, strict=False)
        shape = tuple(size if isinstance(size, int) else was for was, size in pairs)
    ranks = {len(type.shape) for type in (old, given) if type.shape is not None}
    if dtypes_differ or len(ranks) > 1:
        message = f'"{name}" is {old} in the model, so it cannot be {given}'
        raise error("bad_input", message, path, "only its sizes can change")
    if not (dtype := old.dtype or given.dtype) and given.shape is not None:
        help = f"give it too, as in --input {name}=1,3:float32"
        raise error("bad_input", f'the element type of "{name}" is unknown', path, help)
    return TensorType(dtype, shape)
