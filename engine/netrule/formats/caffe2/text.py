"""NetDefs in protobuf's text format."""

import io
import re
from typing import Any

from google.protobuf import text_format

from netrule.errors import Place, error
from netrule.formats.caffe2 import messages

MAX_TEXT_BYTES = 256 << 20
_MAX_DEPTH = 100
_STRING_OR_COMMENT = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|#.*"""
_OLD_DEVICE_ID = re.compile(rf"({_STRING_OR_COMMENT})|\bcuda_gpu_id\b")
_STRUCTURE = re.compile(_STRING_OR_COMMENT + r"|(?P<open>[{<])|(?P<close>[}>])|(?P<word>\w+)")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")


def looks_like_text(head: bytes) -> bool:
    """Every op of a binary net starts with the control byte 0x12, which text never has."""
    return not _CONTROL_BYTE.search(head)


def parse(data: bytes, path: str, message: str = "NetDef") -> Any:
    """Return the message that `data` spells, in its `messages.raw` class."""
    text = _decoded(data)
    current = text
    if "cuda_gpu_id" in text:
        # Padded to the old name's width, so that columns in errors stay right.
        current = _OLD_DEVICE_ID.sub(lambda found: found[1] or "device_id  ", text)
    try:
        # Merge, unlike Parse, lets a field repeat, as Caffe2's own reader of binary files does.
        return text_format.Merge(current, messages.raw(message)(), max_recursion_depth=_MAX_DEPTH)
    except text_format.ParseError as problem:
        line, column = problem.GetLine() or 0, problem.GetColumn() or 0
        source = text.split("\n")[line - 1] if line else ""
        cause = re.sub(r"^\d+(:\d+)? : ", "", str(problem)).removeprefix(f"'{source}': ")
        place = Place(path, line, column, text=source if column and len(source) < 200 else "")
        help = None
        if "surrogates not allowed" in cause:
            cause, help = "this string is not UTF-8", "save the file as UTF-8"
        cause = f"this is not a valid text NetDef: {cause}"
        raise error("bad_text_net", cause, place, help) from None


def op_lines(data: bytes) -> list[int]:
    """Return the line on which each op of a valid text net starts, without those of nested nets."""
    text = _decoded(data)
    lines: list[int] = []
    line, counted, depth, field = 1, 0, 0, ""
    start: int | None = None
    for token in _STRUCTURE.finditer(text):
        if token["open"]:
            if depth == 0 and field == "op":
                start = token.start() if start is None else start
                line, counted = line + text.count("\n", counted, start), start
                lines.append(line)
                # In `op: [{...}, {...}]`, each later op starts at its brace.
                start = None
            depth += 1
        elif token["close"]:
            depth -= 1
        elif token["word"] and depth == 0:
            field, start = token["word"], token.start()
    return lines


def _decoded(data: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()


def render(net: bytes, path: str) -> bytes:
    """Return a binary NetDef as text."""
    message = messages.raw("NetDef").FromString(net)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        cause = "the net has fields that netrule does not know, and text cannot hold them"
        raise error("unwritable_file", cause, path, "save it as binary")
    return text_format.MessageToString(message).encode()
