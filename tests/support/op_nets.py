"""Small nets written in Python, as programs."""

import json

import numpy as np

from netrule.formats.discovery import open_model
from netrule.graph.to_program import to_program
from netrule.runtime import Runner


class Net(str):
    """The text of a net, as the value of an argument."""


def _argument(name, value):
    if isinstance(value, Net):
        return f'arg {{ name: "{name}" n {{ {value} }} }}'
    is_list = isinstance(value, list | tuple)
    items = [int(v) if isinstance(v, bool) else v for v in (value if is_list else [value])]
    fields = {int: ("i", "ints"), float: ("f", "floats"), str: ("s", "strings")}
    body = " ".join(f"{fields[type(item)][is_list]}: {json.dumps(item)}" for item in items)
    return f'arg {{ name: "{name}" {body} }}'


def op(type, inputs, outputs, extra="", **args):
    """Return the text of an op. Blob names are separated by spaces."""
    fields = [f'input: "{name}"' for name in inputs.split()]
    fields += [f'output: "{name}"' for name in outputs.split()]
    fields += [_argument(name, value) for name, value in args.items()]
    return f'op {{ type: "{type}" {" ".join(fields)} {extra} }}\n'


def stored(name, value):
    """Return the text of the fill that stores a tensor."""
    value = np.asarray(value)
    fill = "GivenTensorFill" if value.dtype.kind == "f" else "GivenTensorInt64Fill"
    return op(fill, "", name, shape=value.shape, values=value.ravel().tolist())


def program(*ops, init=()):
    files = open_model("".join(ops).encode(), "".join(init).encode() or None)
    return to_program(files.graph())


def run_op(type, *inputs, outputs=1, backend="numpy", extra="", **args):
    """Run one op and return its first output, or all if several. Float lists become float32."""
    arrays = [x if isinstance(x, np.ndarray) else _array(x) for x in inputs]
    feeds = {f"x{index}": x for index, x in enumerate(arrays)}
    names = [f"y{index}" for index in range(outputs)]
    net = program(op(type, " ".join(feeds), " ".join(names), extra, **args))
    results = Runner(net, backend=backend).run(feeds, names)
    return results["y0"] if outputs == 1 else list(results.values())


def _array(values):
    array = np.array(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
