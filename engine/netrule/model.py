"""The Python API: load a model, query it, rewrite it, save it and run it."""

# Notebooks evaluate public signatures, and some of their types are not imported at run time.
from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from netrule.arguments import PathLike, Paths, listed, texts
from netrule.errors import Diagnostic, NetruleError, Place, error
from netrule.formats.caffe2.model_files import ModelFiles
from netrule.formats.discovery import find_models, open_model
from netrule.formats.files import Files
from netrule.formats.onnx.tensors import DTYPE_NUMBERS
from netrule.graph.graph import Graph
from netrule.graph.interface import computed_inputs, interface
from netrule.graph.tensors import UNKNOWN, TensorType
from netrule.graph.to_program import to_program
from netrule.system.collector import collector_paused

if TYPE_CHECKING:
    import duckdb
    from numpy.typing import ArrayLike

    from netrule.drawing.picture import Picture
    from netrule.info import Info
    from netrule.optimize import Job, Report
    from netrule.querying.found import Found
    from netrule.runtime import Runner

InputType = TensorType | Sequence[int | None] | None


class Model:
    """A network with its weights. It never changes: `optimize` returns another."""

    def __init__(
        self, files: Files, graph: Graph | None = None, report: Report | None = None
    ) -> None:
        self.files = files
        self.graph = graph or files.graph()
        self.report = report
        """What the `optimize` that returned this model did."""

    def __repr__(self) -> str:
        return f"<netrule.Model {self.graph.path!r}, {len(self.graph.ops_in_order())} ops>"

    @property
    def inputs(self) -> list[str]:
        """The names of the blobs to feed."""
        return interface(self.graph)[0]

    @property
    def outputs(self) -> list[str]:
        return interface(self.graph)[1]

    def info(self) -> Info:
        from netrule.info import summarise

        return summarise(self.graph)

    def sql(
        self,
        query: str,
        *,
        rules: Paths = (),
        parameters: Mapping[str, object] | None = None,
        tables: Mapping[str, object] | None = None,
    ) -> duckdb.DuckDBPyRelation:
        """Return the result of a query over this model's tables, and the data frames `tables`."""
        return sql(query, self, rules=rules, parameters=parameters, tables=tables)

    def find(
        self,
        pattern: str,
        *,
        rules: Paths = (),
        parameters: Mapping[str, object] | None = None,
    ) -> Sequence[Found]:
        """Return the matches of a pattern in the rule language."""
        from netrule.querying.finding import find

        return find(pattern, self, rules=rules, parameters=parameters)

    def draw(
        self,
        *,
        op: int | None = None,
        find: str | None = None,
        check: str | None = None,
        radius: int = 2,
        rules: Paths = (),
        parameters: Mapping[str, object] | None = None,
    ) -> Picture:
        """Return a picture of the net, or of what is near an op, matches or a check's findings."""
        from netrule.drawing.picture import draw

        return draw(self, op, find, check, radius, rules, parameters or {})

    def optimize(
        self,
        rules: Paths = ("default",),
        verify: bool = True,
        *,
        skip: Collection[str] = (),
        parameters: Mapping[str, object] | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
    ) -> Model:
        """Return the model after built-in packs or rules, and rule files, in the order given.

        Verification runs on `inputs`, and on seeded values for any others.
        """
        from netrule.optimize import Job, optimize

        job = Job.of(listed(rules), parameters or {}, texts(skip))
        return Model(*optimize(*self._prepared(job, inputs), job, verify, inputs))

    def convert(
        self,
        rules: Paths = (),
        verify: bool = True,
        *,
        parameters: Mapping[str, object] | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
    ) -> Model:
        """Return a Caffe2 model as standard ONNX. `rules` run before pack `to_onnx`."""
        from netrule.convert.conversion import convert
        from netrule.convert.dialect import PACK
        from netrule.optimize import Job

        job = Job.of([*listed(rules), PACK], parameters or {}, ())
        return Model(*convert(*self._prepared(job, inputs), job, verify, inputs))

    def _prepared(self, job: Job, inputs: Mapping[str, ArrayLike] | None) -> tuple[Files, Graph]:
        """Return the model as read with a job's signatures, and with all of `inputs` fed."""
        files, graph = self.files, self.graph
        signatures = job.signatures(graph.signatures)
        if fed := {name: UNKNOWN for name in inputs or {} if name not in self.inputs}:
            files = files.with_inputs(fed)
        if fed or signatures is not graph.signatures:
            graph = files.graph(signatures)
        return files, graph

    @collector_paused()
    def save(self, path: PathLike, *, text: bool = False) -> None:
        """Write an `.onnx` file, or a folder with `predict_net` and `init_net`, binary or text."""
        self.files.save(Path(path), text)

    def check_destination(self, path: PathLike, *, text: bool = False) -> None:
        """Raise now if `save` would refuse this kind of path."""
        self.files.check_destination(Path(path), text)

    def to_proto(self) -> Any:
        """Return the model as an `onnx.ModelProto`, or its predict net as a NetDef."""
        return self.files.to_proto()

    def init_proto(self) -> Any:
        """Return the init net as a protobuf NetDef."""
        if not isinstance(self.files, ModelFiles):
            raise error("bad_option", "an ONNX model has no init net", self.graph.path)
        return self.files.init_proto()

    def compile(
        self,
        backend: str = "auto",
        *,
        precision: str = "f32",
        threads: int | None = None,
        once: bool = False,
    ) -> Runner:
        """Return a runner. It plans once for each set of input shapes that it sees.

        With `once`, it aims at the earliest first answer, and not at the fastest later ones.
        """
        from netrule.runtime import Runner

        graph = replace(self.graph, ops=self.graph.ops.update(slice(None), sources=None))

        def lowered(keep: frozenset[int], fed: frozenset[int]) -> Any:
            from netrule.rewrite.lowering import lower

            return lower(graph, keep, fed)

        return Runner(
            to_program(graph),
            backend=backend,
            precision=precision,
            threads=threads,
            lower=lowered,
            once=once,
        )


@collector_paused()
def load(
    model: PathLike | bytes,
    init: PathLike | bytes | None = None,
    *,
    inputs: Mapping[str, InputType] | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    strict: bool = False,
) -> Model:
    """Load the model in a file or a folder, or in the bytes of a net.

    `inputs` names fed blobs, each with a shape, a TensorType or None. If some are written by ops,
    or with `outputs`, the model is the part between them. `strict` refuses an unused input, and an
    input or output that nothing defines.
    """
    files = open_model(_content(model), None if init is None else _content(init))
    dtype = "float32" if isinstance(files, ModelFiles) else None
    named = inputs if isinstance(inputs, Mapping) else dict.fromkeys(texts(inputs or ()))
    types = {name: _input_type(name, type, dtype) for name, type in named.items()}
    files = files.with_inputs(types)
    graph = files.graph()
    if strict:
        from netrule.optimize import Job, optimize

        optimize(files, graph, Job.of(["strict"], {}, ()), verify=False, inputs=None)
    wanted = texts(outputs or ())
    if types or wanted:
        inner = computed_inputs(graph, types, wanted)
        if inner or wanted:
            from netrule.optimize import cut

            files, graph = cut(files, graph, inner, wanted)
    return Model(files, graph)


def load_all(*paths: PathLike) -> tuple[list[Model], list[Diagnostic]]:
    """Return every model in files and folder trees, and why other files there did not load."""
    models: list[Model] = []
    skipped: list[Diagnostic] = []
    for path in paths:
        found, problems = find_models(Path(path))
        reasons = [reason for problem in problems for reason in problem.diagnostics]
        count = len(models)
        for files in found:
            try:
                models.append(Model(files))
            except NetruleError as problem:
                reasons += problem.diagnostics
        if len(models) == count:
            if not Path(path).is_dir():
                raise NetruleError(*reasons)
            raise NetruleError(
                Diagnostic("no_model", "there is no model here", Place(str(path))), *reasons
            )
        skipped += [replace(reason, severity="warning") for reason in reasons]
    return models, skipped


Models = Model | PathLike | Iterable[Model | PathLike]


def as_models(given: Iterable[Models]) -> list[Model]:
    """Return models, with each path as all that are there. What does not load is a warning."""
    models = []
    for item in given:
        if isinstance(item, Model):
            models.append(item)
        elif isinstance(item, str | os.PathLike):
            found, skipped = load_all(item)
            models += found
            for reason in skipped:
                warnings.warn(str(reason), stacklevel=3)
        elif isinstance(item, Iterable) and not isinstance(item, Diagnostic):
            models += as_models(item)
        else:
            help = "load_all returns two lists, and the first is the models"
            message = f"a value of type {type(item).__name__} is neither a model nor a path"
            raise error("bad_option", message, help=help if isinstance(item, Diagnostic) else None)
    return models


def sql(
    query: str,
    *models: Models,
    rules: Paths = (),
    parameters: Mapping[str, object] | None = None,
    tables: Mapping[str, object] | None = None,
) -> duckdb.DuckDBPyRelation:
    """Return the result of a query over models, or those at paths, and the data frames `tables`."""
    from netrule.querying.sql import query_models

    return query_models(as_models(models), query, rules, parameters or {}, tables)


def _content(given: Any) -> Path | bytes:
    if hasattr(given, "SerializeToString"):
        given = given.SerializeToString()
    return bytes(given) if isinstance(given, bytes | bytearray | memoryview) else Path(given)


def _input_type(name: str, given: InputType, default_dtype: str | None) -> TensorType:
    if given is None:
        return UNKNOWN
    dtype, shape = given if isinstance(given, TensorType) else (default_dtype, given)
    if shape is not None and not isinstance(shape, Iterable):
        raise error("bad_input", f'the shape of "{name}" must be a list of sizes, not {shape}')
    sizes = (
        None if shape is None else tuple(int(s) if isinstance(s, np.integer) else s for s in shape)
    )
    if any(
        size is not None and not (type(size) is int and 0 <= size < 2**63) for size in sizes or ()
    ):
        raise error(
            "bad_input", f'the shape of "{name}" must be whole numbers or None, not {shape}'
        )
    if dtype is not None and dtype not in DTYPE_NUMBERS:
        help = f"the types are {', '.join(DTYPE_NUMBERS)}"
        raise error("bad_input", f'"{dtype}", given for "{name}", is no element type', help=help)
    return TensorType(dtype, sizes)
