"""Say what a file seems to be when it is not a model that netrule reads."""

import re
from itertools import islice
from pathlib import Path

from netrule.errors import NetruleError, error
from netrule.formats import wire
from netrule.formats.caffe2.file_names import has_net_suffix, is_named_net, words
from netrule.formats.source import Source, Span

_HEAD_BYTES = 4096
_FIELDS_WALKED = 100_000
_LFS_POINTER = rb"\A(\xef\xbb\xbf)?version https://git-lfs"
_NET_START = re.compile(
    rb"\A([\n\x12\x1a *2:BJ](?=.{0,300}[\x00-\x08\x0e-\x19])|(\xef\xbb\xbf)?\s*"
    rb"(#|(name|op|type|num_workers|device_option|arg|external_\w+|partition_info)\b))",
    re.DOTALL,
)
_TEXT_OP = re.compile(rb"(?m)^\s*(op\s*:?\s*[{<]\s*(input|output|type)\b|external_(in|out)put\s*:)")
_COMMENTS = rb"\A(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+"
_TEXT_START = re.compile(_COMMENTS + rb"\w+\s*[:{<]")
_ONNX_TEXT = re.compile(_COMMENTS + rb'[<{]?\s*"?ir_?[vV]ersion"?\s*:')
_TENSOR_START = (b"\x08", b"\x10")
_FOREIGN = ("a TensorFlow graph", "a Caffe 1 net", "a TensorFlow Lite model")
_SIGNS: list[tuple[bytes, str, str | None]] = [
    (
        _LFS_POINTER,
        "a Git LFS pointer",
        "fetch the real file with `git lfs pull`",
    ),
    (rb"\A(\xff\xfe|\xfe\xff)", "UTF-16 text", "save it as UTF-8"),
    (rb"\APK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz file", None),
    (rb"\A\x1f\x8b", "a gzip archive", "unpack it first"),
    (rb"\A\x93NUMPY", "a NumPy array", None),
    (rb"\A\x89HDF", "an HDF5 file, such as a Keras model", None),
    (rb"\A\x80[\x02-\x05]", "a Python pickle", None),
    (rb"\A....TFL3", "a TensorFlow Lite model", None),
    (rb"(?i)\A\s*<(!doctype|html)", "a web page", "download the raw file, not the page about it"),
    (
        rb"\A\n.{1,5}\n.{2,200}?\x12.(Placeholder|Const|NoOp|Var)|(?m:^\s*node\s*\{)",
        "a TensorFlow graph",
        None,
    ),
    (
        rb"(?m:^\s*layers?\s*:?\s*\{)|\A(\n.{1,100}?)?\xa2\x06",
        "a Caffe 1 net",
        "translate it to Caffe2 first",
    ),
]


def recognise(head: bytes, path: str) -> NetruleError | None:
    """Return the error for a file that starts with `head`, if it is of a known foreign kind."""
    if _ONNX_TEXT.match(head):
        message = "this is an ONNX model as text, and netrule reads only the binary form"
        return error("foreign_model", message, path, "load it with onnx, and save it as .onnx")
    for sign, description, help in _SIGNS:
        if re.search(sign, head, re.DOTALL):
            message = f"this seems to be {description}, not a Caffe2 or ONNX model"
            id = "foreign_model" if description in _FOREIGN else "not_a_model"
            return error("lfs_pointer" if sign == _LFS_POINTER else id, message, path, help)
    return None


def refusal(path: Path) -> NetruleError | None:
    return recognise(_head(path), str(path))


def lfs_pointer(source: Source) -> NetruleError | None:
    """Return the error for a file of plain data, which may start like any other kind."""
    head = source.read(0, _HEAD_BYTES) if source.size < _HEAD_BYTES else b""
    return recognise(head, source.name) if re.match(_LFS_POINTER, head) else None


def may_be_net(path: Path) -> bool:
    """Whether a file starts as a NetDef can. This spares reading a large file of another kind."""
    return bool(_NET_START.match(_head(path)))


def matters(path: Path, problem: NetruleError) -> bool:
    """Whether a file that does not load was meant to be a model.

    Repositories are full of files that share the suffixes: tensors, label maps, tokenizers.
    """
    id, head = problem.diagnostics[0].id, _head(path)
    if _ONNX_TEXT.match(head):
        return True
    if not has_net_suffix(path.name):
        # Programs and their manuals quote nets, but do not start as one.
        return id == "bad_text_net" and bool(_TEXT_START.match(head) and _TEXT_OP.search(head))
    if is_tensor(path):
        return False
    is_other_message = _TEXT_START.match(head) and not re.search(rb"\bop\b", head)
    if id == "bad_text_net" and is_other_message and "net" not in words(path.name):
        return False
    if id not in ("not_a_model", "bad_text_net", "too_large") or is_named_net(path.name):
        return True
    is_text_net = _TEXT_OP.search(head.replace(b"\0", b"").lstrip(b"\xff\xfe"))
    return bool(is_text_net) or (path.suffix.lower() == ".pb" and not _is_protobuf(path))


def is_tensor(path: Path) -> bool:
    """Whether a file seems to be a TensorProto, of either format."""
    return _head(path).startswith(_TENSOR_START) and _is_protobuf(path)


def _is_protobuf(path: Path) -> bool:
    source = Source(str(path), path, lazy=True)
    try:
        list(islice(wire.walk(Span(source, 0, source.size)), _FIELDS_WALKED))
    except wire.Malformed:
        return False
    return True


def _head(path: Path) -> bytes:
    try:
        return Source(str(path), path, lazy=True).read(0, _HEAD_BYTES)
    except NetruleError:
        return b""
