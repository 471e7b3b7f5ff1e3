"""Optimise or convert every model of a folder tree, into a tree that mirrors it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from netrule.arguments import PathLike, Paths, texts
from netrule.errors import Diagnostic, NetruleError, as_error, error
from netrule.formats.discovery import open_model
from netrule.model import Model, load
from netrule.system.caching import ENGINE_DIGEST, digest
from netrule.system.workers import Progress, Workers, crash
from netrule.trees.journal import Journal
from netrule.trees.survey import destinations_of, discover, onto_inputs


class Outcome(NamedTuple):
    """What became of one model."""

    source: Path
    destination: Path | None
    status: str
    """`written`, `kept` from an earlier run, `skipped` as ONNX already, or `failed`."""
    ops_before: int | None = None
    ops_after: int | None = None
    bytes_before: int | None = None
    bytes_after: int | None = None
    verification: str | None = None
    diagnostics: Sequence[Diagnostic] = ()
    """Why it failed, or else what the packs reported."""

    @property
    def has_errors(self) -> bool:
        return any(note.severity == "error" for note in self.diagnostics)


class _Recipe(NamedTuple):
    converts: bool
    rules: Sequence[str]
    verify: bool
    skip: Sequence[str]
    parameters: Mapping[str, object]
    text: bool


def optimize_all(
    tree: PathLike,
    out: PathLike,
    rules: Paths = ("default",),
    verify: bool = True,
    *,
    skip: Collection[str] = (),
    parameters: Mapping[str, object] | None = None,
    text: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Optimise each model under `tree`, unless an earlier run has done just that."""
    recipe = _Recipe(False, _located(rules), verify, sorted(texts(skip)), parameters or {}, text)
    return _mirror(Path(tree), Path(out), recipe, Workers(jobs, cluster), progress)


def convert_all(
    tree: PathLike,
    out: PathLike,
    rules: Paths = (),
    verify: bool = True,
    *,
    parameters: Mapping[str, object] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> list[Outcome]:
    """Convert each Caffe2 model under `tree` to ONNX, unless an earlier run has done just that."""
    recipe = _Recipe(True, _located(rules), verify, (), parameters or {}, False)
    return _mirror(Path(tree), Path(out), recipe, Workers(jobs, cluster), progress)


def _located(rules: Paths) -> list[str]:
    """A worker has another working folder. A built-in name wins over a file's, as everywhere."""
    from netrule.language.library import builtin_library

    names = texts(rules)
    built_in = builtin_library().chunks
    return [
        str(Path(n).absolute()) if n not in built_in and Path(n).is_file() else n for n in names
    ]


def _mirror(
    tree: Path, out: Path, recipe: _Recipe, workers: Workers, progress: Progress | None
) -> list[Outcome]:
    root, report = tree.resolve(), progress or (lambda *_: None)
    journal = Journal(out.resolve(), _digest(recipe))
    _check_places(tree, out, journal)
    with workers:
        found = discover(tree, out, workers)
        destinations = destinations_of(found, root, out.resolve(), recipe.converts)
        refused = onto_inputs(found, destinations)
        outcomes, tasks = [], []
        for path, format, stamp, problems, _ in found:
            if recipe.converts and format == "onnx":
                outcomes.append(Outcome(path, None, "skipped"))
            elif problems:
                outcomes.append(Outcome(path, None, "failed", diagnostics=problems))
            elif path in refused:
                outcomes.append(_failure(path, _among_inputs(tree, destinations[path]))[0])
            elif figures := journal.recall(destinations[path], stamp):
                outcomes.append(Outcome(path, destinations[path], "kept", *figures))
            else:
                tasks.append([(path, destinations[path], stamp)])
        journal.begin()
        workers.start(len(tasks), 2)
        report("writing", len(outcomes), len(found))
        for ((path, destination, stamp),), result in workers.map(partial(_make, recipe), tasks):
            outcome, files = result or _failure(path, crash(path))
            # What has findings is made again, so that they are reported again.
            if outcome.status == "written" and not outcome.has_errors:
                journal.note(destination, stamp, files, outcome[3:8])
            outcomes.append(outcome)
            report("writing", len(outcomes), len(found))
    return [
        outcome._replace(
            source=tree / outcome.source.relative_to(root),
            destination=outcome.destination
            and out / outcome.destination.relative_to(out.resolve()),
            diagnostics=[_as_given(note, root, tree) for note in outcome.diagnostics],
        )
        for outcome in sorted(outcomes, key=lambda outcome: outcome.source)
    ]


def _as_given(note: Diagnostic, root: Path, tree: Path) -> Diagnostic:
    """Spell a place under `root` as the user spelt that folder."""
    if not (note.place and (path := Path(note.place.path)).is_relative_to(root)):
        return note
    return replace(note, place=replace(note.place, path=str(tree / path.relative_to(root))))


def _digest(recipe: _Recipe) -> str:
    """Also reports the mistakes of rule files, once and before any work."""
    from netrule.language.library import builtin_library
    from netrule.optimize import Job

    rules = [*recipe.rules, "to_onnx"] if recipe.converts else recipe.rules
    job = Job.of(rules, recipe.parameters, recipe.skip)
    libraries = [builtin_library(), *(rule_set.compiler.library for rule_set in job.rule_sets)]
    return digest(ENGINE_DIGEST, recipe, [library.digest for library in libraries])


def _check_places(tree: Path, out: Path, journal: Journal) -> None:
    root, target = tree.resolve(), out.resolve()
    if not root.is_dir():
        raise error("unreadable_file", "this is not a folder", str(tree))
    if target.exists() and not target.is_dir():
        raise error("unwritable_file", "a tree of models is written to a folder", str(out))
    is_among_inputs = target.is_relative_to(root) and target.exists() and any(target.iterdir())
    if root.is_relative_to(target) or (is_among_inputs and not journal.path.exists()):
        raise _among_inputs(tree, out)


def _among_inputs(tree: Path, place: Path) -> NetruleError:
    message = f"writing here could replace the models of {tree}"
    return error("output_is_input", message, str(place), "choose a new folder")


def _make(recipe: _Recipe, tasks: Sequence[tuple[Path, Path, str]]) -> tuple[Outcome, list[Path]]:
    ((source, destination, _),) = tasks
    try:
        model = load(source)
        result = _rewritten(model, recipe)
        result.save(destination, text=recipe.text and model.graph.format == "caffe2")
        written = list(open_model(destination).depends_on)
    except Exception as problem:
        return _failure(source, as_error(problem, source))
    report = result.report
    assert report is not None
    figures = (report.ops_before, report.ops_after, _size(model.files.sources), _size(written))
    return Outcome(
        source, destination, "written", *figures, report.verification, report.notes
    ), written


def _failure(source: Path, problem: NetruleError) -> tuple[Outcome, list[Path]]:
    return Outcome(source, None, "failed", diagnostics=problem.diagnostics), []


def _rewritten(model: Model, recipe: _Recipe) -> Model:
    rules, verify, parameters = recipe.rules, recipe.verify, recipe.parameters
    if recipe.converts:
        return model.convert(rules, verify, parameters=parameters)
    return model.optimize(rules, verify, skip=recipe.skip, parameters=parameters)


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in set(paths) if path.exists())
