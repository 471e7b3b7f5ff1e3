"""What the nets of one model add to together while it is read."""

from collections.abc import Iterable
from typing import Any

from netrule.errors import error
from netrule.graph.columns import ids, numbering
from netrule.graph.graph import Blobs, Edges, Graph, Net, Ops, Ports
from netrule.graph.settings import Placement, Settings
from netrule.graph.signatures import Signatures
from netrule.graph.tensors import Array

MAX_NESTING = 24


def check_nesting(depth: int, path: str) -> None:
    if depth > MAX_NESTING:
        raise error("too_deep", f"nets are nested more than {MAX_NESTING} deep", path)


class Pools:
    def __init__(self, signatures: Signatures) -> None:
        self.signatures = signatures
        self.names: dict[str, int] = numbering()
        self.placements: dict[Placement, int] = {}
        self.settings: list[Settings] = []
        self.nets: list[Net] = []
        self.ops: list[Ops] = []
        self.blobs: list[Blobs] = []
        self.edges: list[Edges] = []
        self.ports: list[Ports] = []
        self.op_count = self.blob_count = 0

    def name_ids(self, names: Iterable[str]) -> Array:
        return ids(map(self.names.__getitem__, names))

    def placement_id(self, placement: Placement) -> int:
        return self.placements.setdefault(placement, len(self.placements))

    def graph(self, **rest: Any) -> Graph:
        return Graph(
            signatures=self.signatures,
            nets=self.nets,
            ops=Ops.concat(self.ops),
            blobs=Blobs.concat(self.blobs),
            edges=Edges.concat(self.edges),
            ports=Ports.concat(self.ports),
            names=list(self.names),
            settings=self.settings,
            placements=list(self.placements),
            **rest,
        )
