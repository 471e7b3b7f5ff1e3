"""Say what a file seems to be when it is not a model that netrule reads."""

from __future__ import annotations

import re

from netrule.errors import NetruleError, error

_SIGNS: list[tuple[bytes, str, str | None]] = [
    (
        rb"\A(\xef\xbb\xbf)?version https://git-lfs",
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
    for sign, description, help in _SIGNS:
        if re.search(sign, head, re.DOTALL):
            message = f"this seems to be {description}, not a Caffe2 or ONNX model"
            return error("not_a_model", message, path, help)
    return None
