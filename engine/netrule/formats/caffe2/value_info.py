"""`value_info.json`: the element type and shape of each input."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from netrule.errors import Place, error
from netrule.formats.caffe2.stored import DTYPE_NUMBERS, DTYPES
from netrule.formats.source import Source
from netrule.graph.tensors import TensorType

MAX_BYTES = 16 << 20
_NO_CHARACTER = re.compile(r"[\ud800-\udc7f\udd00-\udfff]")
"""The other surrogates stand for bytes that are not UTF-8."""
_FORM = 'the form is {"data": [1, [1, 3, 224, 224]]}: a Caffe2 element type and a shape'


def read_value_info(path: Path) -> dict[str, TensorType]:
    source = Source(str(path), path)
    if source.size > MAX_BYTES:
        raise error("too_large", f"this may have at most {MAX_BYTES:,} bytes", source.name)
    try:
        entries = json.loads(source.read(0, source.size), parse_float=_number)
    except json.JSONDecodeError as problem:
        place = Place(source.name, problem.lineno, problem.colno)
        raise error("bad_value_info", f"this is not JSON: {problem.msg}", place, _FORM) from None
    except (ValueError, RecursionError) as problem:
        raise error("bad_value_info", f"this is not JSON: {problem}", source.name, _FORM) from None
    if not isinstance(entries, dict):
        raise error("bad_value_info", "this is not a JSON object", source.name, _FORM)
    types = {}
    for name, entry in entries.items():
        if _NO_CHARACTER.search(name):
            raise error("bad_value_info", f"{json.dumps(name)} is no valid name", source.name)
        match entry:
            case [dtype, list(shape)] if _is_dtype(dtype) and all(map(_is_size, shape)):
                sizes = (size if isinstance(size, int) and size >= 0 else None for size in shape)
                types[name] = TensorType(DTYPES[dtype], tuple(sizes))
            case [dtype, None] if _is_dtype(dtype):
                types[name] = TensorType(DTYPES[dtype])
            case _:
                message = f'"{name}" has {json.dumps(entry)[:80]} for its type and shape'
                raise error("bad_value_info", message, source.name, _FORM)
    return types


def _number(text: str) -> float:
    """Some tools write every number with a point."""
    return int(number) if (number := float(text)).is_integer() else number


def _is_dtype(number: object) -> bool:
    return type(number) is int and number in DTYPES


def _is_size(size: object) -> bool:
    return size is None or (type(size) is int and -1 <= size < 2**63)


def render_value_info(types: Mapping[str, TensorType]) -> bytes:
    entries = {
        name: [DTYPE_NUMBERS[dtype or "float32"], shape] for name, (dtype, shape) in types.items()
    }
    return json.dumps(entries).encode() + b"\n"
