"""The last step in memory: each op in ONNX's spelling, and each blob under a name of its own."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from netrule.convert.dialect import OPSET, ConversionDialect
from netrule.errors import Diagnostic, Place, error
from netrule.graph.columns import NONE, ids, is_first, mask, ranks
from netrule.graph.graph import MAIN_NET, Edges, Graph, Ops, Role
from netrule.graph.settings import Settings, Unspellable
from netrule.graph.signatures import builtin_signatures
from netrule.rewrite.names import with_fresh_names
from netrule.rewrite.operands import with_operand_inputs

NO_SPELLING = f"opset {OPSET} has no such op, and no rule converts it"


def respelt(graph: Graph, dialect: ConversionDialect) -> tuple[Graph, dict[int, str]]:
    """Return the graph with a new op for each one, and why some ops have no spelling."""
    rows, flow = graph.ops_in_order(), graph.flow
    is_needed = (flow.read_count > 0) | flow.is_output
    pool, chosen, outputs, reasons = list(graph.settings), [], [], {}
    known: dict[tuple[int, int, int], int | str] = {}
    for row in rows.tolist():
        index, written = int(graph.ops.settings[row]), list(flow.outputs[row])
        signature = pool[index].signature
        optional = [slot.optional for slot in signature.outputs] if signature else []
        while optional[len(written) - 1 : len(written)] == [True] and not is_needed[written[-1]]:
            written.pop()
        key = (index, len(flow.inputs[row]), len(written))
        if key not in known:
            try:
                pool.append(_spelt(dialect, pool[index], key[1:]))
                known[key] = len(pool) - 1
            except Unspellable as reason:
                known[key] = str(reason)
        if isinstance(found := known[key], str):
            reasons[row] = found
        elif flow.has_effect[row]:
            reasons[row] = "it has control inputs, or uses storage that an alias shares"
        chosen.append(found)
        outputs.append(written)
    if reasons:
        return graph, reasons

    first = len(graph.ops)
    new = Ops.of(len(rows), position=np.arange(len(rows)), settings=chosen, placement=0)
    sides = []
    for writes, lists in enumerate(([flow.inputs[row] for row in rows.tolist()], outputs)):
        counts = ids(map(len, lists))
        sides.append(
            Edges.of(
                counts.sum(),
                op=first + np.repeat(np.arange(len(rows)), counts),
                blob=ids(blob for blobs in lists for blob in blobs),
                slot=ranks(counts),
                writes=writes,
            )
        )
    edges = Edges.concat(sides)
    ports = graph.ports
    is_used = mask(len(graph.blobs), np.append(edges.blob, ports.blob))
    is_input = graph.blobs.role == Role.INPUT
    graph = replace(
        graph,
        settings=pool,
        ops=Ops.concat([graph.ops.update(slice(None), alive=False), new]),
        blobs=graph.blobs.update(~is_used, alive=False).update(is_input, tensor=None),
        edges=edges,
    )
    return with_operand_inputs(graph, first, "convert"), {}


def _spelt(dialect: ConversionDialect, settings: Settings, counts: tuple[int, int]) -> Settings:
    signature = settings.signature
    if signature is None:
        raise Unspellable(settings.problem or "netrule does not know this op")
    if any(argument.type == "net" for argument in signature.args.values()):
        raise Unspellable("it holds nested nets")
    if settings.purity != "pure":
        raise Unspellable("it is random" if settings.purity == "random" else "it has effects")
    if signature is builtin_signatures().get(signature.kind):
        with suppress(Unspellable):
            return dialect.respell(settings, counts)
    raise Unspellable(NO_SPELLING)


def with_own_names(graph: Graph) -> tuple[Graph, list[Diagnostic]]:
    """Give each blob a name of its own. Inputs keep theirs first, and then outputs."""
    blobs, is_output = graph.blobs, graph.flow.is_output
    rows = np.flatnonzero(blobs.alive & (blobs.net == MAIN_NET) & ~blobs.omitted)
    is_input = blobs.role == Role.INPUT
    rows = rows[np.lexsort((~is_output[rows], ~is_input[rows]))]
    # ONNX's names are UTF-8, and the empty one stands for an input that is left out.
    usable = [name.encode(errors="replace").decode() or "unnamed" for name in graph.names]
    is_usable = np.array([a == b for a, b in zip(usable, graph.names, strict=True)], bool)
    for blob in rows[(is_input | is_output)[rows] & ~is_usable[blobs.name[rows]]]:
        message = f'ONNX cannot hold the name "{graph.blob_name(blob)}"'
        raise error("bad_name", message, graph.path, "rename that input or output first")
    losers = rows[~is_first(blobs.name[rows]) | ~is_usable[blobs.name[rows]]]
    graph, fresh = with_fresh_names(graph, (usable[name] for name in blobs.name[losers]))
    notes = [
        Diagnostic(
            "renamed_output",
            f'the output "{graph.blob_name(blob)}" is now "{graph.names[name]}": '
            "in ONNX, it cannot share its name with an input",
            Place(graph.path),
            severity="warning",
        )
        for blob, name in zip(losers, fresh, strict=True)
        if is_output[blob]
    ]
    return replace(graph, blobs=blobs.update(losers, name=fresh, overwrites=NONE)), notes
