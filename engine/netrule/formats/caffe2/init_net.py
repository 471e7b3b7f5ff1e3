"""The tensors that an init net leaves behind."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from netrule.formats.caffe2 import fills, stored
from netrule.formats.caffe2.arguments import FORMAT, read_settings
from netrule.formats.caffe2.net_file import NetFile
from netrule.formats.caffe2.placement import net_placement, read_placement
from netrule.graph.settings import Placement
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType, constant_fill_value


class Stored(NamedTuple):
    tensor: Tensor
    placement: Placement


_RANDOM_FILLS = {
    "XavierFill": "float32",
    "MSRAFill": "float32",
    "GaussianFill": "float32",
    "UniformFill": "float32",
    "UniformIntFill": "int32",
}


def read_tensors(file: NetFile) -> dict[str, Stored]:
    """Return the last value of each name that the init net writes."""
    columns = file.columns
    last_writer = dict(
        zip(columns.outputs.items.tolist(), columns.outputs.owners.tolist(), strict=True)
    )
    types, argument_sets, engines, devices = (
        [coded.values[code] for code in coded.codes.tolist()]
        for coded in (columns.type, columns.args, columns.engine, columns.device)
    )
    is_source = ((columns.inputs.counts == 0) & (columns.outputs.counts == 1)).tolist()
    # A write through an alias changes a tensor behind its fill's back.
    known = builtin_signatures().by_type
    signatures = (known[FORMAT, type][0] for type in columns.type.values if (FORMAT, type) in known)
    is_literal = not any(signature.aliases for signature in signatures)
    default = net_placement(file.header)
    placements = {
        key: read_placement(*key).within(default) for key in set(zip(engines, devices, strict=True))
    }
    tensors = {}
    for code, op in last_writer.items():
        name = columns.names[code]
        tensor = Tensor(UNKNOWN, None)
        if is_source[op] and is_literal:
            tensor = _filled(file, types[op], argument_sets[op], name, op)
        tensors[name] = Stored(
            Tensor(tensor.type, tensor.load, types[op], op), placements[engines[op], devices[op]]
        )
    return tensors


def _filled(file: NetFile, fill: str, encoded: tuple[bytes, ...], name: str, op: int) -> Tensor:
    args = {argument.name: argument for argument in map(stored.decode, encoded)}
    if fill in fills.GIVEN:
        return fills.given_tensor(file, fill, args, f'op {op} ({fill}), which fills "{name}",')
    shape = fills.stated_shape(args)
    if fill in _RANDOM_FILLS:
        return Tensor(TensorType(_RANDOM_FILLS[fill], shape), None)
    if fill == "ConstantFill" and shape is not None:
        settings = read_settings(file, builtin_signatures(), fill, encoded, (0, 1))
        if settings.signature and settings.args["dtype"] != "string":
            value = constant_fill_value(settings.args["value"], settings.args["dtype"])
            return Tensor(
                TensorType(value.dtype.name, shape), partial(np.broadcast_to, value, shape)
            )
    return Tensor(UNKNOWN, None)
