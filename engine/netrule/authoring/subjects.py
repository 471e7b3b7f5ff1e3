"""What the tools share: choosing rules, and showing ids in the user's own names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from netrule.authoring.listing import written
from netrule.convert.dialect import ConversionDialect, converts
from netrule.errors import Place, error, suggest
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.tables import ENTITY_TABLES, MODEL_SHIFT
from netrule.language.compiler import Compiler, builtin_compiler
from netrule.matching.rule_sets import RuleSet, compile_file
from netrule.model import Model
from netrule.optimize import Job
from netrule.rewrite.lowering import ExecutorDialect

Files = Iterable[str | os.PathLike[str]]


class OpRef(NamedTuple):
    """An op of a match. `within` names the op and the argument that hold a nested net."""

    position: int
    type: str
    within: str | None = None

    def __str__(self) -> str:
        return f"op {self.position} ({self.type})" + (f" in {self.within}" if self.within else "")


def compiler_for(files: Files) -> Compiler:
    """Return the compiler of rule files, or without any that of the built-in rules."""
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(f) for f in files]
    return compile_file(*paths) if paths else builtin_compiler()


def declaring(
    name: str, own: Compiler, keywords: Sequence[str], place: Place | None = None
) -> Compiler:
    """Return `own` if it declares `name` with one of `keywords`, or else the built-in compiler."""
    compilers = (own, builtin_compiler())
    for compiler in compilers:
        if compiler.keyword(name) in keywords:
            return compiler
    known = [known for compiler in compilers for known in compiler.library.names(*keywords)]
    help = suggest(name, known) or "see `netrule rules list`"
    raise error("unknown_rules", f'there is no {" or ".join(keywords)} "{name}"', place, help)


def graph_for(model: Model, *compilers: Compiler) -> Graph:
    """Return a model's graph, read with any signatures that the rule files declare."""
    known = model.graph.signatures
    signatures = Job([RuleSet(compiler, []) for compiler in compilers]).signatures(known)
    return model.graph if signatures is known else model.files.graph(signatures)


def as_seen_by(graph: Graph, rule_sets: Sequence[RuleSet]) -> Graph:
    """Return the graph that rules edit, in the dialect of the job that such rules belong to."""
    if graph.format == "caffe2" and any(map(converts, rule_sets)):
        return replace(graph, dialect=ConversionDialect(graph))
    builds = (
        build
        for compiler, phases in rule_sets
        for name in (name for phase in phases for name in phase.rules)
        if compiler is builtin_compiler() and compiler.keyword(name) == "rewrite"
        for build in compiler.rewrite(name).builds
    )
    lowers = any(b.signature and not any(b.signature.spellings.values()) for b in builds)
    return replace(graph, dialect=ExecutorDialect()) if lowers else graph


def resolved(value: Any, type: str, graphs: Sequence[Graph]) -> Any:
    """Return a query's value with an OpRef for each op, and a name for each other id."""
    if isinstance(value, list):
        return [resolved(item, type.removesuffix("[]"), graphs) for item in value]
    if value is None or type not in ENTITY_TABLES:
        return value
    if type == "model":
        return graphs[value].path
    model, row = divmod(value, 1 << MODEL_SHIFT)
    graph = graphs[model]
    if type == "net":
        return _net_name(graph, row) or graph.nets[row].name
    if type == "op":
        op_type = graph.settings[graph.ops.settings[row]].type
        return OpRef(int(graph.ops.position[row]), op_type, _net_name(graph, graph.ops.net[row]))
    return graph.blob_name(graph.ports.blob[row] if type == "port" else row)


def _net_name(graph: Graph, net: int) -> str | None:
    nested = graph.nets[net]
    return None if net == MAIN_NET else f"{nested.argument} of {graph.describe_op(nested.owner)}"


def shown(value: Any) -> str:
    """Return a resolved value as a rule would write it."""
    if isinstance(value, OpRef):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else written(value)


def shown_match(values: Mapping[str, Any]) -> str:
    """Return a match's resolved values on one line. An op without a label stands alone."""
    parts = (
        shown(value) if name.startswith("op ") else f"{name}={shown(value)}"
        for name, value in values.items()
    )
    return ", ".join(parts) or "true"
