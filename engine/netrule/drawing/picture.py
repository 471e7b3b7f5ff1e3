"""Draw one model: all of it, or the surroundings of an op, of matches or of findings."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netrule.arguments import PathLike, Paths
from netrule.database.database import Database
from netrule.drawing import rows
from netrule.drawing.scene import names_quoted, scene_of
from netrule.drawing.svg import to_svg
from netrule.errors import error
from netrule.formats.atomic import write_files
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.text.plurals import counted

if TYPE_CHECKING:
    from netrule.drawing.subjects import Subjects
    from netrule.model import Model

MOST_OPS = 20_000


@dataclass(frozen=True)
class Picture:
    """An SVG picture. A notebook shows it."""

    svg: str = field(repr=False)
    ops: int
    sources: Sequence[Path] = field(default=(), repr=False)

    def save(self, path: PathLike) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise error("bad_option", "a picture is SVG", str(path), "end its name with .svg")
        write_files({Path(path): lambda file: file.write(self.svg.encode())}, self.sources)

    def _repr_svg_(self) -> str:
        return self.svg


def draw(
    model: Model,
    op: int | None,
    find: str | None,
    check: str | None,
    radius: int,
    rules: Paths,
    parameters: Mapping[str, object],
) -> Picture:
    if sum(choice is not None for choice in (op, find, check)) > 1:
        raise error("bad_option", "give only one of --op, --find and --check")
    if radius < 0:
        raise error("bad_option", f"the radius is a number of steps from 0, not {radius}")
    subjects = None
    if op is not None or find is not None or check is not None:
        from netrule.drawing.subjects import select

        subjects = select(model, op, find, check, rules, parameters)
    graph = subjects.graph if subjects else model.graph
    whole = subjects is None or not (subjects.ops or subjects.blobs)
    _check_size(graph, len(subjects.ops if subjects and not whole else graph.ops_in_order()))
    database = Database([graph], locked=True)
    database.provide(rows.TABLES, shapes=True)
    return _picture(model, graph, database, subjects, None if whole else radius)


def _picture(
    model: Model, graph: Graph, database: Database, subjects: Subjects | None, radius: int | None
) -> Picture:
    connection = database.connection
    marked, blobs = (subjects.ops, subjects.blobs) if subjects else (set(), set())
    names = set(map(graph.blob_name, blobs))
    if radius is None:
        ids = set(graph.ops_in_order().tolist())
        is_end = np.isin(graph.blobs.role, (Role.INPUT, Role.UNDEFINED)) & graph.blobs.alive
        blobs = set(np.flatnonzero(is_end & (graph.blobs.net == MAIN_NET)).tolist())
    else:
        (ids,) = rows.surroundings(connection, [marked], radius, MOST_OPS + 1)
        _check_size(graph, len(ids))
    ops = rows.read_ops(connection, ids)
    for op, message in subjects.messages if subjects else ():
        names |= names_quoted(ops[op], message)
    scene = scene_of(ops, marked, names, rows.read_blobs(connection, blobs))
    notes = [
        *(subjects.notes if subjects else ()),
        *sorted({f"in {op.within}" for op in ops.values() if op.within})[:3],
    ]
    caption = [line for note in notes for line in textwrap.wrap(note, 90, max_lines=4)]
    return Picture(to_svg(scene, caption), len(ops), model.files.sources)


def _check_size(graph: Graph, ops: int) -> None:
    if ops > MOST_OPS:
        message = f"a picture holds at most {counted(MOST_OPS, 'op')}"
        raise error("too_large", message, graph.path, "draw a part, with --op and --radius")
