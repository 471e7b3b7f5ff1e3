"""Everything that keeps a model from being converted exactly, for one message."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netrule.errors import Diagnostic, Place
from netrule.formats.onnx.tensors import NATIVE
from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.tensors import UNKNOWN

_MOST_NAMED = 12


def state_problems(graph: Graph) -> Iterator[Diagnostic]:
    """Name what one run leaves for the next.

    A fed input that is overwritten on the way to the results is no state: each run feeds it anew.
    """
    blobs, ports = graph.blobs, graph.ports
    last = np.flatnonzero(blobs.alive & (blobs.carries != NONE))
    results = ports.blob[ports.is_output & (ports.net == MAIN_NET)]
    is_used = (graph.flow.read_count[last] > 0) | np.isin(last, results)
    state = last[(blobs.role[blobs.carries[last]] != Role.INPUT) | ~is_used]
    if len(state):
        message = f"the net leaves {named(graph, state)} for its next run, which ONNX cannot do"
        yield Diagnostic("carried_state", message, Place(graph.path))


def weight_problems(graph: Graph) -> Iterator[Diagnostic]:
    """Name the weights in use whose values no ONNX file can hold."""
    blobs, flow, place = graph.blobs, graph.flow, Place(graph.path)
    is_used = blobs.alive & (blobs.net == MAIN_NET) & ((flow.read_count > 0) | flow.is_output)
    missing, untrained = [], defaultdict(list)
    for blob in np.flatnonzero(is_used & np.isin(blobs.role, (Role.WEIGHT, Role.UNDEFINED))):
        if (tensor := blobs.tensor[blob]) is None:
            missing.append(blob)
        elif tensor.load is None:
            untrained[tensor.fill].append(blob)
    if missing:
        help = "name the init net with --init, or a blob that is fed with --input"
        message = f"nothing gives a value to {named(graph, missing)}"
        yield Diagnostic("missing_weight", message, place, help)
    for fill, rows in untrained.items():
        message = f"the init net stores no values for {named(graph, rows)}: it runs {fill}"
        help = "convert the model with its trained weights, named with --init"
        yield Diagnostic("untrained_weight", message, place, help)


def type_problems(graph: Graph) -> Iterator[Diagnostic]:
    """Name the weights of a type that ONNX lacks."""
    rows = np.flatnonzero(graph.flow.is_constant & ~graph.blobs.omitted)
    if odd := [blob for blob in rows if graph.blobs.tensor[blob].type.dtype not in NATIVE]:
        message = f"the type of {named(graph, odd)} cannot be stored in ONNX"
        yield Diagnostic("unconvertible_weight", message, Place(graph.path))


def odd_use(graph: Graph, op: int, ruled_kinds: Collection[str]) -> str | None:
    """Describe an op whose kind can be converted, though not as it is used here."""
    settings, inputs = graph.settings[graph.ops.settings[op]], graph.flow.inputs[op]
    signature = settings.signature
    if not signature or not (signature.kind in ruled_kinds or signature.spellings["onnx"]):
        return None
    parts = [str(graph.known_types.get(blob, UNKNOWN)) for blob in inputs]
    for name, argument in signature.args.items():
        if settings.args[name] != argument.default and argument.type != "tensor":
            parts.append(f"{name}={json.dumps(settings.args[name])}")
    return f"no rule converts {signature.kind}({', '.join(parts)}) exactly"


def op_problems(original: Graph, reasons: Mapping[int, str]) -> Iterator[Diagnostic]:
    """Name the ops of `original` that have a reason, together where type and reason are alike."""
    groups = defaultdict(list)
    for op, reason in sorted(reasons.items()):
        type = original.settings[original.ops.settings[op]].type
        groups[type, reason].append(str(original.ops.position[op]))
    for count, ((type, reason), positions) in enumerate(groups.items(), 1):
        message = f"{'ops' if positions[1:] else 'op'} {_listed(positions)} ({type}): {reason}"
        help = "convert such ops with your own --rules, or cut them off with --input and --output"
        is_last = count == len(groups)
        yield Diagnostic(
            "unconvertible_op", message, Place(original.path), help if is_last else None
        )


def named(graph: Graph, rows: Iterable[int | np.integer[Any]]) -> str:
    return _listed([f'"{graph.blob_name(blob)}"' for blob in rows])


def _listed(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + f" and {rest:,} more" * (rest > 0)
