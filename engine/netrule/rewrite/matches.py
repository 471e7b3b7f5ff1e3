"""The matches of one rule in one snapshot, and the engine's reasons for refusing some."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from netrule.graph.columns import NONE, distinct_rows, is_first, ranks
from netrule.graph.graph import Graph
from netrule.graph.tensors import Array
from netrule.language.compiled import CompiledRewrite


class Pairs(NamedTuple):
    """Ops or blobs, each with the match that it belongs to."""

    match: Array
    id: Array

    @classmethod
    def concat(cls, parts: Iterable[Pairs]) -> Pairs:
        empty = np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip((empty, empty), *parts, strict=True)))

    def where(self, keep: Array) -> Pairs:
        return Pairs(self.match[keep], self.id[keep])

    def distinct(self) -> Pairs:
        return self.where(np.sort(distinct_rows(self.match, self.id)[0]))

    def is_in(self, other: Pairs) -> Array:
        """Return whether each pair is also in `other`."""
        # Both are nearly in order, so this is many times faster than `np.isin`.
        own, others = self.match << 32 | self.id, other.match << 32 | other.id
        others = np.append(np.sort(others, kind="stable"), np.iinfo(np.int64).max)
        result: Array = others[np.searchsorted(others, own)] == own
        return result

    def join(self, keys: Array, values: Array) -> tuple[Pairs, Array]:
        """Return each value whose key is one of these ids, and the pair that it came from."""
        order = np.argsort(keys, kind="stable")
        starts, ends = (np.searchsorted(keys[order], self.id, side) for side in ("left", "right"))
        origin = np.repeat(np.arange(len(starts)), ends - starts)
        found = values[order[starts[origin] + ranks(ends - starts)]]
        return Pairs(self.match[origin], found), origin

    def reduce(self, how: np.ufunc, values: Array, count: int, initial: int) -> Array:
        """Return, for each of `count` matches, the least or the greatest of its values."""
        result = np.full(count, initial)
        how.at(result, self.match, values)
        return result


class Matches:
    def __init__(self, rule: CompiledRewrite, graph: Graph, rows: pa.Table) -> None:
        self.rule, self.graph, self.rows = rule, graph, rows
        self.count: int = rows.num_rows
        self.allowed = np.ones(self.count, bool)
        self._refusals: list[tuple[Array, Array, Callable[[int], str]]] = []

    def ids(self, column: str) -> Array:
        """Return a column of ids, with NONE where a match has none."""
        result: Array = self.rows[column].cast(pa.int64()).fill_null(NONE).to_numpy()
        return result

    def pairs(self, column: str) -> Pairs:
        """Return the ids in a column of ids, or of lists of them."""
        if not self.rule.columns[column].endswith("[]"):
            found = Pairs(np.arange(self.count), self.ids(column))
            return found.where(found.id != NONE)
        lists = self.rows[column].combine_chunks()
        counts = lists.value_lengths().fill_null(0).to_numpy()
        return Pairs(np.repeat(np.arange(self.count), counts), lists.flatten().to_numpy())

    def values(self, column: str) -> list[Any]:
        result: list[Any] = self.rows[column].to_pylist()
        return result

    def refuse(self, pairs: Pairs, wrong: Array, reason: Callable[[int], str]) -> bool:
        """Refuse the matches of the pairs that are `wrong`. `reason` takes the pair's id.

        Return whether any was not refused already.
        """
        match, ids = pairs.where(wrong & self.allowed[pairs.match])
        if len(match):
            first = is_first(match)
            self._refusals.append((match[first], ids[first], reason))
            self.allowed[match] = False
        return bool(len(match))

    def about(self, text: str) -> Callable[[int], str]:
        """Return a reason that has a blob's name in place of the braces."""
        graph = self.graph
        return lambda blob: text.format(f'"{graph.blob_name(blob)}"')

    def refuse_matches(self, matches: Any, reason: str) -> None:
        chosen = np.atleast_1d(np.arange(self.count)[matches])
        self.refuse(Pairs(chosen, chosen), np.ones(len(chosen), bool), lambda _: reason)

    def refusals(self) -> Iterator[tuple[int, str]]:
        """Yield each refused match with its reason."""
        for matches, ids, reason in self._refusals:
            yield from zip(matches.tolist(), map(reason, ids.tolist()), strict=True)

    def ops_of(self, match: int) -> list[int]:
        """Return the ops that a match names."""
        columns = [name for name, type in self.rule.columns.items() if type == "op"]
        found = (self.rows[name][match].as_py() for name in [*self.rule.consumed, *columns])
        return list(dict.fromkeys(op for op in found if op is not None))
