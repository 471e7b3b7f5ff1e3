"""A hash of what a model computes, which its copies and fine-tunes share.

It sees op types, stored arguments, wiring and the shapes of weights. It is blind to names, values,
the order of independent ops, in-placing and the sizes of inputs, and does not look into ONNX
functions. Catalogs store it, so a change here is a change of their format.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from netrule.graph.columns import coded, mask
from netrule.graph.graph import Graph, Role
from netrule.graph.settings import Settings
from netrule.graph.tensors import Array, Tensor

_MULTIPLIER, _PRIME = 0x1E3779B97F4A7C15, 2**61 - 1


def structures(graph: Graph, model_of_net: Array, models: int) -> list[str]:
    """Return 16 hexadecimal digits for each model in a union of graphs."""
    ops, blobs, edges, ports = graph.ops, graph.blobs, graph.edges, graph.ports
    kinds = _labels(map(_settings_text, graph.settings))[ops.settings]
    places = _labels(f"{net.argument} {net.number}" for net in graph.nets)
    slots = (edges.slot + 2).astype(np.uint64)
    op_hashes, blob_hashes = _by_ancestry(graph, _mixed(kinds, places[ops.net]), slots)
    # Ancestry alone cannot tell one blob with two readers from two like blobs with one each.
    uses = mask(len(blobs), ports.blob[ports.is_output]).astype(np.uint64)
    is_used = mask(len(blobs), edges.blob) | (uses > 0)
    np.add.at(uses, edges.blob, _mixed(op_hashes[edges.op], slots))
    sums = np.zeros(models, np.uint64)
    np.add.at(sums, model_of_net[ops.net[ops.alive]], op_hashes[ops.alive])
    np.add.at(sums, model_of_net[blobs.net[is_used]], _mixed(blob_hashes, uses)[is_used])
    return [f"{number:016x}" for number in sums.tolist()]


def _by_ancestry(graph: Graph, labels: Array, slots: Array) -> tuple[Array, Array]:
    """Return a hash of each op and each blob, made from everything that it is computed from."""
    edges, stored = graph.edges, graph.blobs.tensor
    # A Caffe2 input may be filled too, with a placeholder that has the batch size.
    is_weight = (graph.blobs.role == Role.WEIGHT).tolist()
    shapes, chosen = coded(
        [
            tensor.type.shape if tensor and (weight or tensor.fill == "initializer") else None
            for tensor, weight in zip(stored.tolist(), is_weight, strict=True)
        ]
    )
    op_hashes, blob_hashes = labels.tolist(), _labels(map(str, shapes))[chosen].tolist()
    order = np.lexsort((edges.slot, edges.writes, edges.op, graph.ops.position[edges.op]))
    written = np.where(edges.writes, slots, 0)
    for op, blob, slot in zip(*(c[order].tolist() for c in (edges.op, edges.blob, written))):  # noqa: B905
        if slot:
            blob_hashes[blob] = (op_hashes[op] ^ slot) * _MULTIPLIER % _PRIME
        else:
            op_hashes[op] = (op_hashes[op] * _MULTIPLIER ^ blob_hashes[blob]) % _PRIME
    return np.array(op_hashes, np.uint64), np.array(blob_hashes, np.uint64)


def _settings_text(settings: Settings) -> str:
    held = [value.type.shape for value in settings.args.values() if isinstance(value, Tensor)]
    stated = sorted((name, ascii(value)) for name, value, _ in settings.stored)
    return ascii((settings.type, settings.domain, held or stated))


def _labels(texts: Iterable[str]) -> Array:
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _mixed(first: Array, second: Array) -> Array:
    mixed: Array = first * np.uint64(_MULTIPLIER) + second
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(_MULTIPLIER)
    return mixed
