"""Find the models at a path, in whichever format they are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.formats import strangers
from netrule.formats.atomic import advice_after_crash
from netrule.formats.caffe2.file_names import Family, families
from netrule.formats.files import Files
from netrule.formats.listing import list_folder, walk
from netrule.formats.onnx.model_file import has_model_fields, is_onnx
from netrule.formats.onnx.model_files import open_onnx
from netrule.formats.source import Source


class Entry(NamedTuple):
    """What one file turned out to be."""

    path: Path
    format: str | None = None
    """Without a model or a problem, it is an init net, a twin, or else none of ours."""
    model: Files | None = None
    problem: NetruleError | None = None
    """With a model too, this is about one of its other files, and it is open without them."""
    doubt: NetruleError | None = None
    """Why the model is open without the init net of its name. Only an audit minds."""


def open_model(model: Path | bytes, init: Path | bytes | None = None) -> Files:
    """Return the one model at a path, or in some bytes."""
    if isinstance(model, bytes) or not model.is_dir():
        source = Source("<net>" if isinstance(model, bytes) else str(model), model)
        if not _is_onnx(source):
            from netrule.formats.caffe2.model_files import open_net

            return open_net(source, init)
        if init is not None:
            raise error("bad_option", "an ONNX model has no init net", source.name)
        return open_onnx(source)
    found = families(model, list_folder(model)[0])
    entries = [entry for family in found for entry in examine(family, family.names)]
    models = [e for e in entries if e.model or (e.problem and e.format == "onnx")]
    if len(models) == 1:
        ((path, _, files, problem, _),) = models
        return files if files and not problem and init is None else open_model(path, init)
    if models:
        paths = "".join(f"\n    {path}" for path in sorted(entry.path for entry in models))
        message = f"this folder has {len(models)} models:{paths}"
        raise error("several_models", message, str(model), "name one of these files")
    reasons = [reason for e in entries if e.problem for reason in e.problem.diagnostics]
    help = "for the models in its folders, try `netrule sql 'SELECT path FROM models'` on it"
    help = advice_after_crash(model) or (help if list_folder(model)[1] else "")
    raise NetruleError(
        Diagnostic("no_model", "this folder has no model", Place(str(model)), help), *reasons
    )


def find_models(path: Path) -> tuple[list[Files], list[NetruleError]]:
    """Return the model in a file or those in a folder tree, and why others there did not load."""
    if not path.is_dir():
        return [open_model(path)], []
    models: list[Files] = []
    problems: list[NetruleError | None] = []
    for listing in walk([path]).values():
        families = listing.families(listing.folder)
        entries = sorted((e for part in families for e in examine(*part)), key=lambda e: e.path)
        models += [entry.model for entry in entries if entry.model and not entry.problem]
        problems += [entry.problem for entry in entries]
    return models, [problem for problem in dict.fromkeys(problems) if problem]


def examine(family: Family, names: Sequence[str]) -> Iterator[Entry]:
    """Yield an entry for each of some of a family's files."""
    others = []
    for name in names:
        path = family.folder / name
        if entry := _as_onnx(path) or _as_closed_folder(path):
            yield entry
        else:
            others.append(name)
    if others:
        yield from _as_caffe2(family, others)


def _is_onnx(source: Source) -> bool:
    return is_onnx(source) or (source.size == 0 and _has_onnx_suffix(source.name))


def _has_onnx_suffix(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _as_onnx(path: Path) -> Entry | None:
    is_named = _has_onnx_suffix(path.name)
    try:
        source = Source(str(path), path, lazy=not is_named)
        if not (_is_onnx(source) if is_named else has_model_fields(source)):
            return None
        is_named = True
        files = open_onnx(source)
        pointers = map(strangers.lfs_pointer, filter(None, files.external.files.values()))
        return Entry(path, "onnx", files, next(filter(None, pointers), None))
    except NetruleError as problem:
        return Entry(path, "onnx", None, problem.with_traceback(None)) if is_named else None


def _as_closed_folder(path: Path) -> Entry | None:
    try:
        if path.is_dir():
            list_folder(path)
    except NetruleError as problem:
        return Entry(path, problem=problem.with_traceback(None))
    return None


def _as_caffe2(family: Family, names: Sequence[str]) -> Iterator[Entry]:
    from netrule.formats.caffe2.model_files import ModelFiles, paired
    from netrule.formats.caffe2.pairing import Folder
    from netrule.formats.caffe2.stray_init import stray_init

    folder = Folder(family)
    models, nets = folder.models(names), folder.nets(names)
    for name in names:
        path, net = family.folder / name, folder.read(name)
        if isinstance(net, NetruleError):
            if _has_onnx_suffix(name):
                yield Entry(path, "onnx", None, strangers.refusal(path) or _not_onnx(path, net))
            else:
                yield Entry(path, None, None, net if strangers.matters(path, net) else None)
        elif net in models and not net.origin.size:
            yield Entry(path, None, None, error("not_a_model", "this file is empty", str(path)))
        elif net in models:
            try:
                files = paired(folder, net)
                doubt = None if files.init else stray_init(folder, net)
                yield Entry(path, "caffe2", files, None, doubt)
            except NetruleError as problem:
                yield Entry(path, "caffe2", ModelFiles(net, sources=(path.absolute(),)), problem)
        else:
            yield Entry(path, "caffe2" if name in nets else None)


def _not_onnx(path: Path, as_net: NetruleError) -> NetruleError:
    if as_net.diagnostics[0].id not in ("not_a_model", "bad_text_net"):
        return as_net
    return error("not_a_model", "this is not an ONNX model, or is damaged", str(path))
