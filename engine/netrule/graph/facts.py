"""What a file says about a model besides its dataflow."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from netrule.graph.graph import Graph


class Facts(Protocol):
    def rows(self, table: str, graph: Graph) -> Iterable[dict[str, Any]]:
        """Return the format's part of a table in `schema/tables.toml`. Absent columns are NULL."""
