"""What is known of some models without a query, and lets queries be skipped."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import cached_property

import numpy as np

from netrule.graph.columns import NONE
from netrule.graph.graph import Graph


class Contents:
    """Other rows in the tables come with another such object.

    `kinds` are those of the ops, with the type in place of an opaque op's kind.
    """

    def __init__(self, formats: frozenset[str], kinds: frozenset[str]) -> None:
        self.formats, self.kinds = formats, kinds

    def may_feed(self, producers: Set[str], consumers: Set[str]) -> bool:
        """Whether an op of one of some kinds may write what an op of one of others reads."""
        return True

    @property
    def may_have_constant_op(self) -> bool:
        """Whether some op may list only constants as its inputs."""
        return True


class GraphContents(Contents):
    def __init__(self, graphs: Sequence[Graph]) -> None:
        used = (
            graph.settings[settings]
            for graph in graphs
            for settings in np.flatnonzero(np.bincount(graph.ops.settings[graph.ops.alive]))
        )
        kinds = frozenset(settings.kind or settings.type for settings in used)
        super().__init__(frozenset(graph.format for graph in graphs), kinds)
        self._graphs = graphs

    def may_feed(self, producers: Set[str], consumers: Set[str]) -> bool:
        return any(_feeds(graph, producers, consumers) for graph in self._graphs)

    @cached_property
    def may_have_constant_op(self) -> bool:
        return any(map(_has_constant_op, self._graphs))


def _feeds(graph: Graph, producers: Set[str], consumers: Set[str]) -> bool:
    reads, writes = graph.flow.reads, graph.flow.writes
    produces = graph.ops_where(lambda settings: (settings.kind or settings.type) in producers)
    consumes = graph.ops_where(lambda settings: (settings.kind or settings.type) in consumers)
    is_produced = np.zeros(len(graph.blobs), bool)
    is_produced[writes.blob[produces[writes.op]]] = True
    return bool(is_produced[reads.blob[consumes[reads.op]]].any())


def _has_constant_op(graph: Graph) -> bool:
    reads, is_constant = graph.flow.reads, graph.ops.alive.copy()
    is_constant[reads.op[(reads.slot != NONE) & ~graph.flow.is_constant[reads.blob]]] = False
    return bool(is_constant.any())
