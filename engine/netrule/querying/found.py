"""The matches of a pattern, in the user's own names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, overload

import pyarrow as pa

from netrule.language.compiled import MODEL_COLUMN
from netrule.querying.names import shown_match

Resolve = Callable[[Any, str], Any]
"""Takes a value and its type, and puts an OpRef for each op, and a name for each other id."""


class Found(NamedTuple):
    """One match: its model's file, and the value of each label and variable.

    An op is an OpRef, and a blob is its name. The op of clause N, if it has no label, is `op N`.
    """

    path: str | None
    values: Mapping[str, Any]

    def __str__(self) -> str:
        return shown_match(self.values)


class Matches(Sequence[Found]):
    """A list that holds columns, and makes objects of them only when they are asked for."""

    def __init__(self, rows: pa.Table, types: Mapping[str, str], resolve: Resolve) -> None:
        self._rows, self._types, self._resolve = rows, types, resolve

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Found: ...
    @overload
    def __getitem__(self, index: slice) -> list[Found]: ...
    def __getitem__(self, index: int | slice) -> Found | list[Found]:
        return self._all[index]

    def __iter__(self) -> Iterator[Found]:
        return iter(self._all)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all == list(other)

    def __repr__(self) -> str:
        return repr(self._all)

    @cached_property
    def _all(self) -> list[Found]:
        columns = {
            name: [self._resolve(value, type) for value in self._rows[name].to_pylist()]
            for name, type in self._types.items()
        }
        paths = columns.pop(MODEL_COLUMN, [None] * len(self))
        rows = zip(paths, *columns.values(), strict=True)
        return [Found(path, dict(zip(columns, values, strict=True))) for path, *values in rows]
