"""Write a Caffe2 model's files to disk."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from netrule.errors import error
from netrule.formats.atomic import Writer, write_files
from netrule.formats.caffe2 import text, value_info
from netrule.formats.caffe2.file_names import has_net_suffix, value_info_name
from netrule.formats.caffe2.net_file import read_binary
from netrule.formats.caffe2.write_init import write_init
from netrule.formats.listing import list_folder
from netrule.formats.protobuf import MAX_MESSAGE_BYTES
from netrule.formats.source import Source
from netrule.graph.graph import Role
from netrule.graph.tensors import TensorType

if TYPE_CHECKING:
    from netrule.formats.caffe2.model_files import ModelFiles


def init_pieces(files: ModelFiles) -> Iterable[bytes]:
    init = files.init or read_binary(Source("", b""))
    if files.rewritten is None:
        return init.whole.chunks()
    return write_init(init, files.original_tensors, files.rewritten)


def check_destination(folder: Path) -> None:
    if folder.suffix.lower() == ".onnx" or (folder.exists() and not folder.is_dir()):
        help = "name a folder, which gets predict_net.pb and init_net.pb; `convert` writes ONNX"
        raise error("unwritable_file", "a Caffe2 model is saved as a folder", str(folder), help)


def save(files: ModelFiles, folder: Path, as_text: bool) -> None:
    """Write `predict_net`, `init_net` and, if there is anything to say, `value_info.json`."""
    check_destination(folder)
    suffix = ".pbtxt" if as_text else ".pb"
    nets = {"init_net": init_pieces(files), "predict_net": files.net.whole.chunks()}
    writers: dict[Path, Writer] = {
        folder / (name + suffix): partial(_write, pieces, as_text, str(folder / (name + suffix)))
        for name, pieces in nets.items()
    }
    for name in nets:
        # A twin from an earlier save would be loaded in place of this one.
        twin = folder / (name + (".pb" if as_text else ".pbtxt"))
        if twin.exists():
            message = f"this would be taken for part of the model, beside the new {name}{suffix}"
            raise error(
                "unwritable_file", message, str(twin), "remove it, or choose another folder"
            )
    present = list_folder(folder)[0] if folder.is_dir() else ()
    info, types = folder / value_info_name(present), _input_types(files)
    content = value_info.render_value_info(types)
    others = present if info.is_file() else ()
    if any(has_net_suffix(name) and folder / name not in writers for name in others):
        theirs = value_info.read_value_info(info)
        if {name: theirs[name] for name in files.net.free_names if name in theirs} != types:
            message = "this describes other nets in the folder, and does not fit the new one"
            raise error("unwritable_file", message, str(info), "choose another folder")
    elif types or info.exists():
        writers = {info: lambda file: file.write(content), **writers}
    write_files(writers, files.sources)


def _input_types(files: ModelFiles) -> dict[str, TensorType]:
    """Return the declared types, and an entry for each input that would load as a weight."""
    types = dict(files.declared)
    if doubtful := [name for name in files.fed if name in files.tensors and name not in types]:
        graph = replace(files, fed=dict.fromkeys(types, "declared")).graph()
        found = {graph.blob_name(blob) for blob in np.flatnonzero(graph.blobs.role == Role.INPUT)}
        types |= {
            n: TensorType(files.tensors[n].tensor.type.dtype) for n in doubtful if n not in found
        }
    return types


def _write(pieces: Iterable[bytes], as_text: bool, path: str, file: BinaryIO) -> None:
    file.writelines([text.render(b"".join(pieces), path)] if as_text else pieces)
    limit = text.MAX_TEXT_BYTES if as_text else MAX_MESSAGE_BYTES
    if file.tell() > limit:
        raise error("too_large", f"it would be past the limit of {limit:,} bytes", path)
