"""Give a graph the inputs and outputs that the user names. Pack `cut` then removes the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netrule.graph.columns import NONE, ids
from netrule.graph.graph import MAIN_NET, Blobs, Form, Graph, Ports, Role
from netrule.graph.interface import named_blobs
from netrule.rewrite.weights import input_form


def with_interface(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> Graph:
    """Return the graph with the last version of each of `inputs` fed, and these `outputs`."""
    sources, final = named_blobs(graph)
    ports, blobs = graph.ports, graph.blobs
    if outputs:
        is_result = ports.is_output & (ports.net == MAIN_NET)
        form = ports.form[is_result].max(initial=Form.LIST)
        latest = sources | final
        results = ids(latest[name] for name in dict.fromkeys(outputs))
        new = Ports.of(len(results), blob=results, form=form, is_output=True)
        ports = Ports.concat([ports.take(~is_result), new])
        # An update of state is part of the cut only if a result needs it.
        blobs = blobs.update(slice(None), carries=NONE)
    blobs = blobs.update(blobs.role != Role.WEIGHT, referenced=False)

    old = ids(final[name] for name in inputs)
    fed = np.arange(len(old)) + len(blobs)
    new_blobs = Blobs.of(
        len(old), name=blobs.name[old], role=Role.INPUT, evidence="named as an input by the user"
    )
    becomes = np.arange(len(blobs))
    becomes[old] = fed
    edges = replace(
        graph.edges, blob=np.where(graph.edges.writes, graph.edges.blob, becomes[graph.edges.blob])
    )
    listed = Ports.of(len(fed), blob=fed, form=input_form(graph))
    ports = Ports.concat([listed, replace(ports, blob=becomes[ports.blob])])
    return replace(graph, blobs=Blobs.concat([blobs, new_blobs]), edges=edges, ports=ports)


def with_state(graph: Graph) -> Graph:
    """Return the cut graph, with what is left of its updates to the inputs and weights it had."""
    sources, final = named_blobs(graph)
    is_state = {n: b for n, b in sources.items() if n in final and graph.flow.read_count[b]}
    is_state = {
        n: b
        for n, b in is_state.items()
        if graph.flow.last_read_at[b] <= graph.flow.written_at[final[n]] and b < final[n]
    }
    blobs = graph.blobs.update(
        ids(final[name] for name in is_state), carries=ids(is_state.values())
    )
    return replace(graph, blobs=blobs)
