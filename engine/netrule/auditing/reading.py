"""A worker's part of an audit: turn a batch of files into rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from netrule.auditing.records import Reader, Record, Request, stamp_of_sources
from netrule.database.rows import empty_table, tables_of
from netrule.errors import Diagnostic, Place, as_error, error
from netrule.formats.discovery import Entry, examine
from netrule.graph.graph import Graph
from netrule.graph.signatures import Signatures, builtin_signatures
from netrule.system.caching import ENGINE_DIGEST
from netrule.system.collector import collector_paused
from netrule.system.workers import crash
from netrule.text.sql import storable

_OPS_AT_ONCE = 100_000
_PASSING = ("unreadable_file", "file_changed", "failed")
"""Problems that may be gone next time, though the file is the same."""


class Rows(NamedTuple):
    records: list[Record]
    tables: dict[str, list[pa.Table]]
    unchanged: list[Record]
    """The models whose rows in the catalog are still right."""


class _File(NamedTuple):
    request: Request
    entry: Entry
    graph: Graph | None = None

    @property
    def number(self) -> int:
        return self.request.numbers[self.entry.path.name]


@collector_paused()
def read_files(reader: Reader, requests: Sequence[Request]) -> Rows:
    if reader.engine != ENGINE_DIGEST:
        help = "install the same netrule on every worker, and start them again"
        raise error("no_cluster", "a worker runs another version of netrule", help=help)
    batch = _Batch(reader)
    for request in requests:
        for entry in _entries(request):
            batch.add(_File(request, entry))
    batch.tabulate()
    return batch.rows


def crashed(reader: Reader, requests: Sequence[Request]) -> Rows:
    """Return the rows for files that could not even be looked at."""
    batch = _Batch(reader)
    for request in requests:
        for name in request.numbers:
            path = request.family.folder / name
            batch.add(_File(request, Entry(path, problem=crash(path))))
    return batch.rows


def _entries(request: Request) -> Iterator[Entry]:
    waiting = dict.fromkeys(request.numbers)
    try:
        for entry in examine(request.family, list(waiting)):
            del waiting[entry.path.name]
            yield entry
    except Exception as problem:
        for path in map(request.family.folder.joinpath, waiting):
            yield Entry(path, problem=as_error(problem, path))


class _Batch:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.rows = reader, Rows([], {}, [])
        self._signatures = builtin_signatures()
        if reader.signatures:
            self._signatures = Signatures([*self._signatures.values(), *reader.signatures])
        self._waiting: list[_File] = []
        self._waiting_ops = 0

    def add(self, file: _File) -> None:
        entry, known = file.entry, file.request.current.get(file.entry.path.name)
        if entry.model is None:
            self._record(file)
        elif known and (record := self._describe(file)).stamp == known:
            self.rows.unchanged.append(record)
        else:
            try:
                graph = entry.model.graph(self._signatures)
            except Exception as problem:
                self._refuse(file, problem)
                return
            self._waiting.append(file._replace(graph=graph))
            self._waiting_ops += len(graph.ops)
            if self._waiting_ops > _OPS_AT_ONCE:
                self.tabulate()

    def tabulate(self) -> None:
        files, self._waiting, self._waiting_ops = self._waiting, [], 0
        if files:
            self._tabulate(files)

    def _tabulate(self, files: Sequence[_File]) -> None:
        graphs = [file.graph for file in files if file.graph]
        try:
            filled = tables_of(graphs, [file.number for file in files], self.reader.tables)
        except Exception as problem:
            if half := len(files) // 2:
                self._tabulate(files[:half])
                self._tabulate(files[half:])
            else:
                self._refuse(files[0], problem)
            return
        for name, table in filled.items():
            if len(table):
                self.rows.tables.setdefault(name, []).append(table)
        for file in files:
            self._record(file)

    def _refuse(self, file: _File, problem: Exception) -> None:
        entry = file.entry._replace(problem=as_error(problem, file.entry.path))
        self._record(file._replace(entry=entry), is_refused=True)

    def _record(self, file: _File, is_refused: bool = False) -> None:
        record = self._describe(file)
        self.rows.records.append(record._replace(status="unreadable") if is_refused else record)
        if problem := file.entry.problem or file.entry.doubt:
            row = _problem_row(problem.diagnostics[0], file.entry.path) | {"model": file.number}
            table = pa.Table.from_pylist([row], empty_table("unreadable").schema)
            self.rows.tables.setdefault("unreadable", []).append(table)

    def _describe(self, file: _File) -> Record:
        request, (path, format, model, problem, doubt) = file.request, file.entry
        folder = request.family.folder
        reasons = fault.diagnostics if (fault := problem or doubt) else ()
        paths = [path, *(model.depends_on if model else ())]
        paths += [Path(reason.place.path) for reason in reasons if reason.place]
        sources = [os.fsencode(p.relative_to(folder)) for p in paths if p.is_relative_to(folder)]
        sources = list(dict.fromkeys(sources))
        is_passing = any(reason.id in _PASSING for reason in reasons)
        return Record(
            file.number,
            os.fsencode(path),
            "model" if model else "unreadable" if problem else "part" if format else "other",
            format,
            sources,
            "" if is_passing else stamp_of_sources(folder, sources, request.stamps),
            request.neighbours,
            self.reader.digest,
            self.reader.extras,
        )


def _problem_row(reason: Diagnostic, path: Path) -> dict[str, object]:
    place = reason.place or Place(str(path))
    return {
        "path": storable(place.path),
        "line": place.line or None,
        "problem": reason.id,
        "message": storable(reason.message),
        "help": reason.help and storable(reason.help),
    }
