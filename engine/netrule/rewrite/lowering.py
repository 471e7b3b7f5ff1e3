"""Rewrite a graph for the executor, with the rules of pack `lower`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from netrule.graph.columns import ids, objects
from netrule.graph.graph import Form, Graph, Ports, Role
from netrule.graph.program import Program
from netrule.graph.settings import Settings
from netrule.graph.signatures import Signature
from netrule.graph.tensors import Array, Quantized
from netrule.graph.to_program import to_program
from netrule.matching.rule_sets import load_rules
from netrule.rewrite.rounds import Rewriter


class ExecutorDialect:
    """The executor takes every kind as it is, and finds blobs by id."""

    has_names = reuses_names = lists_weights = False

    def spell(
        self,
        signature: Signature,
        args: Mapping[str, Any],
        like: Settings | None,
        counts: tuple[int, int],
    ) -> tuple[Settings, int]:
        given = {**(like.args if like and like.signature else {}), **args}
        complete = {name: given.get(name, arg.default) for name, arg in signature.args.items()}
        return Settings(signature.kind, (), complete, signature), counts[1]

    def check_storable(self, value: Array | Quantized) -> None:
        pass


def lower(graph: Graph, keep: Collection[int], fed: Collection[int]) -> Program:
    """Return the lowered program. The blobs `keep` survive, and those `fed` are no constants."""
    kept = Ports.of(len(keep), blob=ids(keep), form=Form.IMPLIED, is_output=True)
    # A Caffe2 run may feed other shapes than the declared ones, so rules must not rely on those.
    scratch = replace(
        graph,
        dialect=ExecutorDialect(),
        declared=graph.declared if graph.format == "onnx" else {},
        ports=Ports.concat([graph.ports, kept]),
        blobs=graph.blobs.update(ids(fed), role=Role.INPUT),
    )
    rewriter = Rewriter(scratch, {"gelu_opset": 0})
    for _ in rewriter.run([load_rules("lower")]):
        pass
    result = rewriter.graph
    own = np.arange(len(graph.ops))
    ops = result.ops.update(
        own, sources=objects((position,) for position in graph.ops.position.tolist())
    )
    return to_program(replace(result, ops=ops, declared=graph.declared))
