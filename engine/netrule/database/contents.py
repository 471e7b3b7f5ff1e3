"""What is known of some models without a query, and lets queries be skipped."""

from collections.abc import Sequence, Set
from functools import cached_property

import numpy as np
import pyarrow as pa

from netrule import inspection
from netrule.database.rows import table_of
from netrule.graph.columns import coded
from netrule.graph.graph import Graph
from netrule.graph.tables import STORED


class Contents:
    """Other rows in the tables come with another such object.

    `kinds` are those of the ops, with the type in place of an opaque op's kind.
    """

    def __init__(self, formats: frozenset[str], kinds: frozenset[str]) -> None:
        self.formats, self.kinds = formats, kinds

    def may_feed(self, producers: Set[str], consumers: Set[str]) -> bool:
        """Whether an op of one of some kinds may write what an op of one of others reads."""
        return True

    def may_have_rows(self, table: str) -> bool:
        return True


class GraphContents(Contents):
    def __init__(self, graphs: Sequence[Graph]) -> None:
        used = (
            graph.settings[settings]
            for graph in graphs
            for settings in np.flatnonzero(
                np.bincount(graph.ops.settings[graph.ops.alive])
            ).tolist()
        )
        kinds = frozenset(settings.kind or settings.type for settings in used)
        super().__init__(frozenset(graph.format for graph in graphs), kinds)
        self._graphs = graphs
        self.built: dict[str, pa.Table] = {}
        """The tables that have been built for these graphs. Some lack columns."""

    def may_feed(self, producers: Set[str], consumers: Set[str]) -> bool:
        return any(first in producers and second in consumers for first, second in self._feeds)

    def may_have_rows(self, table: str) -> bool:
        """Most of the tables that are worked out in Python are empty for most models."""
        if table not in inspection.TABLES:
            return True
        if table not in self.built:
            self.built[table] = table_of(self._graphs, table)
        return len(self.built[table]) > 0

    @cached_property
    def _feeds(self) -> set[tuple[str, str]]:
        return {pair for graph in self._graphs for pair in _feeds(graph)}


def _feeds(graph: Graph) -> list[tuple[str, str]]:
    """Return the kinds of each op that writes a value and of one that reads it."""
    kinds, codes = coded([STORED, *(s.kind or s.type for s in graph.settings)])
    flow, kind_of_op = graph.flow, codes[1:][graph.ops.settings]
    source = np.where(flow.is_constant, 0, -1)
    source[flow.writes.blob] = kind_of_op[flow.writes.op]
    pairs = set((source[flow.reads.blob] * len(kinds) + kind_of_op[flow.reads.op]).tolist())
    return [(kinds[pair // len(kinds)], kinds[pair % len(kinds)]) for pair in pairs if pair >= 0]
