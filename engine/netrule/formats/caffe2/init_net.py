"""The tensors that an init net leaves behind."""

from functools import partial
from typing import NamedTuple

import numpy as np

from netrule.formats.caffe2 import fills, stored
from netrule.formats.caffe2.arguments import FORMAT, read_settings
from netrule.formats.caffe2.net_file import VALUES, NetFile
from netrule.formats.caffe2.placement import net_placement, read_placement
from netrule.formats.caffe2.storage import GIVEN, RANDOM
from netrule.graph.settings import Placement, StoredArgument
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import UNKNOWN, Tensor, TensorType, constant_fill_value


class Stored(NamedTuple):
    tensor: Tensor
    placement: Placement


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
    forms: dict[object, fills.Form] = {}
    tensors = {}
    for code, op in last_writer.items():
        name, type, arguments = columns.names[code], types[op], argument_sets[op]
        if not (is_source[op] and is_literal):
            tensor = Tensor(UNKNOWN, None, type, op)
        elif type in GIVEN:
            values, key = VALUES, [type]
            for argument in arguments:
                if argument.startswith(VALUES):
                    values = argument
                else:
                    key.append(argument)
            if values is VALUES and (named_late := _by_name(arguments).get("values")):
                values = named_late.encoded
            if not (form := forms.get(tuple(key))):
                form = forms[tuple(key)] = fills.read_form(file, type, _by_name(arguments))
            tensor = form.tensor(values, op, name)
        else:
            tensor = _filled(file, type, arguments)._replace(fill=type, record=op)
        tensors[name] = Stored(tensor, placements[engines[op], devices[op]])
    return tensors


def _by_name(encoded: tuple[bytes, ...]) -> dict[str, StoredArgument]:
    return {argument.name: argument for argument in map(stored.decode, encoded)}


def _filled(file: NetFile, fill: str, encoded: tuple[bytes, ...]) -> Tensor:
    shape = fills.stated_shape(_by_name(encoded))
    if fill in RANDOM:
        return Tensor(TensorType(RANDOM[fill], shape), None)
    if fill == "ConstantFill" and shape is not None:
        settings = read_settings(file, builtin_signatures(), fill, encoded, (0, 1))
        if settings.signature and settings.args["dtype"] != "string":
            value = constant_fill_value(settings.args["value"], settings.args["dtype"])
            return Tensor(
                TensorType(value.dtype.name, shape), partial(np.broadcast_to, value, shape)
            )
    return Tensor(UNKNOWN, None)
