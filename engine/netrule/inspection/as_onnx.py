"""The table `as_onnx`: the ONNX types that each op is, calls or converts to."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from netrule.conformance.schemas import onnx_range
from netrule.formats.onnx.facts import OnnxFacts
from netrule.formats.onnx.model_file import domain_of
from netrule.formats.onnx.nested import within
from netrule.formats.protobuf import to_text
from netrule.graph.graph import Graph, Role
from netrule.graph.settings import Unspellable
from netrule.graph.tensors import Tensor
from netrule.inspection import Columns, as_columns

_COLUMNS = ("op", "type", "domain", "first_opset", "last_opset", "obstacle")


class _Need(NamedTuple):
    op: int
    type: str | None
    domain: str | None = None
    obstacle: str | None = None


def as_onnx(graph: Graph) -> Columns:
    needs = _own(graph, graph.facts) if isinstance(graph.facts, OnnxFacts) else _converted(graph)
    rows = (
        (op, type, domain, *onnx_range(domain or "", type or ""), obstacle)
        for op, type, domain, obstacle in dict.fromkeys(needs)
    )
    return as_columns(_COLUMNS, rows)


def _own(graph: Graph, facts: OnnxFacts) -> Iterator[_Need]:
    bodies: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for function in facts.file.header.functions:
        bodies[to_text(function.name), domain_of(to_text(function.domain))].update(
            (to_text(node.op_type), domain_of(to_text(node.domain)))
            for node in within(function, "NodeProto")
        )

    @cache
    def leaves(start: tuple[str, str]) -> list[tuple[str, str]]:
        reached, seen = [start], {start}
        for type in reached:
            reached += (new := bodies.get(type, set()) - seen)
            seen |= new
        return sorted(seen - bodies.keys())

    for op in np.flatnonzero(graph.ops.alive).tolist():
        settings = graph.settings[graph.ops.settings[op]]
        yield from (_Need(op, *leaf) for leaf in leaves((settings.type, settings.domain)))


def _converted(graph: Graph) -> Iterator[_Need]:
    from netrule.convert.conversion import plan
    from netrule.convert.dialect import PACK
    from netrule.convert.respelling import NO_SPELLING
    from netrule.optimize import Job

    planned = plan(_with_stand_ins(graph), Job.of([PACK], {}, ()), None)
    for op, why in sorted(planned.reasons.items()):
        # The converter's own opset would only confuse one who asks about another.
        yield _Need(op, None, None, "no rule converts it" if why == NO_SPELLING else why)
    result = planned.run.graph
    for op in result.ops_in_order().tolist():
        settings = result.settings[result.ops.settings[op]]
        if settings.signature:
            fewest = sum(not slot.optional for slot in settings.signature.outputs)
            counts = len(result.flow.inputs[op]), min(len(result.flow.outputs[op]), fewest)
            with suppress(Unspellable):
                type = planned.dialect.respell(settings, counts).type
                origins = (o for o in planned.run.origins[op] if o not in planned.reasons)
                yield from (_Need(origin, type, "") for origin in origins)


def _with_stand_ins(graph: Graph) -> Graph:
    """Give ones to each untrained weight, since some rules take only constants."""
    tensors = graph.blobs.tensor.copy()
    for blob in np.flatnonzero(graph.blobs.role == Role.WEIGHT).tolist():
        tensor = tensors[blob]
        if tensor and not tensor.load and tensor.type.bytes is not None:
            ones = partial(np.broadcast_to, np.ones((), tensor.type.dtype), tensor.type.shape)
            tensors[blob] = Tensor(tensor.type, ones, tensor.fill)
    return replace(graph, blobs=replace(graph.blobs, tensor=tensors))
