"""Find the models of a tree, and choose the place of each one's result."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

from netrule.errors import Diagnostic, NetruleError, error
from netrule.formats.caffe2.file_names import Family
from netrule.formats.discovery import examine
from netrule.formats.listing import stamp_of, walk
from netrule.system.caching import digest
from netrule.system.workers import FILES_PER_WORKER, Workers, crash

_FAMILIES_AT_ONCE = 32


class Found(NamedTuple):
    path: Path
    format: str | None
    stamp: str
    problems: Sequence[Diagnostic]
    sources: Sequence[Path] = ()
    """The real paths of its files."""


def is_one_net(folder: Path, out: Path) -> bool:
    """Whether a tree is just one Caffe2 model's own folder, or has no model at all."""
    entries = (e for part in _families(folder, out) for e in examine(*part))
    found = list(islice((e for e in entries if e.model or (e.problem and e.format)), 2))
    return len(found) < 2 and all(
        entry.format == "caffe2" and entry.path.parent == folder.resolve() for entry in found
    )


def _families(tree: Path, out: Path) -> Iterator[tuple[Family, list[str]]]:
    written = out.resolve()
    for real, listing in walk([tree], lambda _, real, __: real == written).items():
        yield from listing.families(real)


def discover(tree: Path, out: Path, workers: Workers) -> list[Found]:
    families = list(_families(tree, out))
    workers.start(len(families), FILES_PER_WORKER)
    steps = range(0, len(families), _FAMILIES_AT_ONCE)
    found: list[Found] = []
    for batch, result in workers.map(_survey, [families[i : i + _FAMILIES_AT_ONCE] for i in steps]):
        if result is None:
            paths = (family.folder / name for family, names in batch for name in names)
            result = [Found(path, None, "", crash(path).diagnostics) for path in paths]
        found += result
    if not found:
        raise error("no_model", "there is no model here", str(tree))
    return sorted(found)


def _survey(families: Sequence[tuple[Family, list[str]]]) -> list[Found]:
    entries = [entry for part in families for entry in examine(*part)]
    # A broken init net fails its model, and needs no row of its own.
    explained = {entry.problem for entry in entries if entry.model}
    return [
        Found(
            path,
            format,
            digest([(str(p), stamp_of(p)) for p in model.depends_on] if model else None),
            problem.diagnostics if problem else (),
            [Path(os.path.realpath(p)) for p in (model.sources if model else [path])],
        )
        for path, format, model, problem, _ in entries
        if model or (problem and problem not in explained and not _is_foreign(problem))
    ]


def _is_foreign(problem: NetruleError) -> bool:
    return problem.diagnostics[0].id in ("foreign_model", "plan_def")


def destinations_of(
    found: Sequence[Found], root: Path, out: Path, converts: bool
) -> dict[Path, Path]:
    """A model keeps its file's name where it can. A net that is alone takes its folder."""
    folders = defaultdict(list)
    for item in found:
        if item.format and not (converts and item.format == "onnx"):
            folders[item.path.parent].append(item)
    destinations = {}
    for folder, items in folders.items():
        mirror = out / folder.relative_to(root)
        if len(items) == 1 and items[0].format == "caffe2" and not converts:
            destinations[items[0].path] = mirror
        else:
            destinations |= {path: mirror / name for path, name in _names(items, converts)}
    return destinations


def _names(items: Sequence[Found], converts: bool) -> Iterator[tuple[Path, str]]:
    """Name the results of one folder, so that no two clash, even where case is ignored."""
    own = {i.path for i in items if i.format == "onnx" and i.path.suffix.lower() == ".onnx"}
    yield from ((path, path.name) for path in own)
    taken = {path.name.lower() for path in own}
    stems = Counter(item.path.stem.lower() for item in items)
    for path, format, *_ in (item for item in items if item.path not in own):
        is_plain = stems[path.stem.lower()] == 1
        suffix = ".onnx" if converts or format == "onnx" else ""
        starts = chain([path.stem] * is_plain, [path.name], (f"{path.name}.{n}" for n in count(1)))
        name = next(
            name
            for name in (start + suffix for start in starts)
            if name.lower() not in taken and not path.with_name(name).is_dir()
        )
        taken.add(name.lower())
        yield path, name


def onto_inputs(found: Sequence[Found], destinations: Mapping[Path, Path]) -> set[Path]:
    """Return the models whose results, by way of a link, could replace a file of any model."""
    sources = {source for item in found for source in item.sources}
    taken = sources | {source.parent for source in sources}
    return {path for path, to in destinations.items() if Path(os.path.realpath(to)) in taken}
