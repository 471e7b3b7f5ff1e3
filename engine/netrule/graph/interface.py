"""A graph's blobs by the names that users know."""

from collections.abc import Collection, Sequence

import numpy as np

from netrule.errors import Diagnostic, NetruleError, Place, suggest
from netrule.graph.graph import MAIN_NET, Graph, Role


def interface(graph: Graph) -> tuple[list[str], list[str]]:
    """Return the names of the fed inputs and of the outputs, each in the net's order."""
    ports = graph.ports.take(graph.ports.net == MAIN_NET)
    is_input = graph.blobs.role == Role.INPUT
    inputs = [*ports.blob[~ports.is_output & is_input[ports.blob]], *np.flatnonzero(is_input)]
    names = (
        [*dict.fromkeys(map(graph.blob_name, blobs))]
        for blobs in (inputs, ports.blob[ports.is_output])
    )
    return next(names), next(names)


def computed_inputs(graph: Graph, inputs: Collection[str], outputs: Sequence[str]) -> list[str]:
    """Return the names in `inputs` that ops write, after checking that the net has every name."""
    sources, final = named_blobs(graph)
    known = {**sources, **final}
    if problems := [
        Diagnostic(
            "unknown_blob",
            f'the model has no blob "{name}"',
            Place(graph.path),
            suggest(name, known),
        )
        for name in (*inputs, *outputs)
        if name not in known
    ]:
        raise NetruleError(*problems)
    return [name for name in inputs if name not in sources]


def named_blobs(graph: Graph) -> tuple[dict[str, int], dict[str, int]]:
    """Return the net's sources, and the last version of each name that its ops write."""
    rows = np.flatnonzero(graph.blobs.alive & (graph.blobs.net == MAIN_NET))
    is_written = graph.blobs.role[rows] == Role.ACTIVATION
    sources, written = rows[~is_written].tolist(), rows[is_written].tolist()
    return {graph.blob_name(b): b for b in sources}, {graph.blob_name(b): b for b in written}
