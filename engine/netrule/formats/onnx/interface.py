"""State in a model the types that the user gave its inputs, since rules go on to rely on them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

from netrule.errors import error
from netrule.formats.onnx.model_file import ModelFile
from netrule.formats.onnx.tensors import read_type, value_info
from netrule.formats.protobuf import to_text
from netrule.graph.tensors import TensorType


def with_input_types(
    file: ModelFile, given: Mapping[str, TensorType], others: Mapping[str, TensorType]
) -> ModelFile:
    """Return the model with types `given` to its inputs, and to `others`, which become inputs.

    `others` has what is known of those already. If a fixed size changes, the sizes that the file
    states for results no longer hold, and are forgotten.
    """
    header = deepcopy(file.graph.header)
    listed = {to_text(info.name): info for info in header.input}
    for name, type in others.items():
        listed[name] = header.input.add()
        listed[name].CopyFrom(value_info(name, type))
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
    if is_resized:
        header.ClearField("value_info")
        for info in header.output:
            if source := listed.get(to_text(info.name)):
                info.type.CopyFrom(source.type)
                continue
            for dim in info.type.tensor_type.shape.dim:
                dim.ClearField("dim_value")
    if header == file.graph.header:
        return file
    return replace(file, graph=replace(file.graph, header=header))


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
