"""What a model's files offer, whatever their format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from netrule.graph.graph import Graph
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import TensorType


class Files(Protocol):
    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that it was loaded from, which are never written."""

    @property
    def depends_on(self) -> tuple[Path, ...]:
        """Those, and the files that would be part of it if they were there."""

    def graph(self, signatures: Signatures | None = None) -> Graph: ...

    def with_inputs(self, inputs: Mapping[str, TensorType]) -> Files:
        """Return the model with blobs that the user feeds, and whatever is known of their types."""

    def written_back(self, original: Graph, graph: Graph) -> Files:
        """Return the files of `graph`, which rules made from `original`, the graph of these."""

    def check_destination(self, path: Path, as_text: bool) -> None:
        """Raise if `save` would refuse this kind of path."""

    def save(self, path: Path, as_text: bool) -> None: ...

    def to_proto(self) -> Any: ...
