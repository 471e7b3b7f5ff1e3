"""Choose the boxes and links that stand for some ops."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from netrule.drawing.layout import Link, assign_layers
from netrule.drawing.rows import Blob, Op
from netrule.text.plurals import counted

LONGEST_LINK = 64
"""In layers. No eye follows a longer one, so its two ends are labelled instead."""
_MOST_LINES = 6
_NAME_WIDTH = 24


class Box(NamedTuple):
    style: str
    title: str
    number: str = ""
    lines: Sequence[str] = ()
    ports: Sequence[str] = ()
    """The label under each output."""
    tooltip: str = ""


class Scene(NamedTuple):
    boxes: Sequence[Box]
    links: Sequence[Link]
    layers: Sequence[int]


def scene_of(
    ops: Mapping[int, Op],
    marked_ops: Collection[int] = (),
    marked_names: Collection[str] = (),
    blobs: Sequence[Blob] = (),
) -> Scene:
    """Return the scene of `ops`, with a box for each of `blobs` even if no op uses it."""
    return _Builder(ops, marked_ops, marked_names).scene(blobs)


def names_quoted(op: Op, message: str) -> set[str]:
    """Return those of an op's blobs that a finding speaks of."""
    return {blob.name for _, blob in (*op.reads, *op.writes) if f'"{blob.name}"' in message}


class _Builder:
    def __init__(
        self, ops: Mapping[int, Op], marked_ops: Collection[int], marked_names: Collection[str]
    ) -> None:
        self.marked_ops, self.marked_names = marked_ops, marked_names
        self.ops = {id: op for id, op in ops.items() if not self._is_folded(id, op)}
        self.reads = Counter(blob.id for op in ops.values() for _, blob in op.reads)
        self.boxes: list[Box] = []
        self.links: list[Link] = []
        self.ports: dict[int, tuple[int, int]] = {}

    def scene(self, blobs: Sequence[Blob]) -> Scene:
        for id in sorted(self.ops, key=lambda id: (self.ops[id].position, id)):
            self._add_op(id, self.ops[id])
        for blob in blobs:
            self._port(blob)
        layers = assign_layers(len(self.boxes), self.links)
        return self._with_long_links_cut(layers)

    def _is_folded(self, id: int, op: Op) -> bool:
        """An op that only makes a constant shows as a weight of its readers."""
        results = [blob for _, blob in op.writes]
        return (
            op.is_fixed
            and id not in self.marked_ops
            and any(blob.read_count for blob in results)
            and not any(blob.is_output or blob.name in self.marked_names for blob in results)
        )

    def _is_weight(self, blob: Blob) -> bool:
        is_fixed = blob.role == "weight" or (blob.is_fixed and blob.producer not in self.ops)
        return is_fixed and blob.name not in self.marked_names

    def _add(self, box: Box) -> int:
        self.boxes.append(box)
        return len(self.boxes) - 1

    def _add_op(self, id: int, op: Op) -> None:
        weights = [blob for _, blob in op.reads if self._is_weight(blob)]
        inputs = [(slot, self._port(blob)) for slot, blob in op.reads if not self._is_weight(blob)]
        results = [
            blob
            for index, (_, blob) in enumerate(op.writes)
            if not index or blob.read_count or blob.is_output or blob.name in self.marked_names
        ]
        lines = _few([f"{_short(blob.name)} {_shape(blob)}".rstrip() for blob in weights])
        lines += _few([f"▸ {_short(name)}: {counted(count, 'op')}" for name, count in op.nets])
        style = "opaque" if op.is_opaque else "weighted" if weights else "plain"
        style += " holder" * bool(op.nets)
        if id in self.marked_ops:
            style += " marked"
            lines += _few([_short(text, 40) for text in op.arguments], 2 * _MOST_LINES)
        facts = [
            f"op {op.position} ({op.type}) {op.name}".rstrip(),
            *_few([f"reads {_typed(blob)}" for _, blob in op.reads]),
            *_few([f"writes {_typed(blob)}" for _, blob in op.writes]),
            *op.arguments[: 2 * _MOST_LINES],
        ]
        ports = [_shape(blob) for blob in results]
        title = _short(op.type, 40)
        box = self._add(Box(style, title, str(op.position), lines, ports, "\n".join(facts)))
        is_numbered = len(inputs) > 1 and not op.commutes
        self.links += [Link(*port, box, slot if is_numbered else None) for slot, port in inputs]
        for port, blob in enumerate(results):
            self.ports[blob.id] = box, port
            if blob.is_output or blob.name in self.marked_names:
                self.links.append(Link(box, port, self._add(self._named(blob, ()))))
            if (others := blob.read_count - self.reads[blob.id]) > 0:
                title = f"to {others:,} more" if self.reads[blob.id] else "…"
                self.links.append(Link(box, port, self._add(Box("beyond", title))))

    def _port(self, blob: Blob) -> tuple[int, int]:
        if blob.id not in self.ports:
            box = self._named(blob, [_shape(blob)])
            if blob.producer is not None:
                title = _short(blob.producer_type or "")
                box = box._replace(style="beyond", title=title, number=str(blob.producer_position))
            self.ports[blob.id] = self._add(box), 0
        return self.ports[blob.id]

    def _named(self, blob: Blob, ports: Sequence[str]) -> Box:
        style = "end marked" if blob.name in self.marked_names else "end"
        role = "" if blob.role in ("input", "activation") else blob.role
        return Box(style, _short(blob.name, 40), role, (), ports, _typed(blob))

    def _with_long_links_cut(self, layers: list[int]) -> Scene:
        links, readers = [], Counter[tuple[int, int]]()
        for link in self.links:
            if layers[link.target] - layers[link.source] <= LONGEST_LINK:
                links.append(link)
                continue
            source = self.boxes[link.source]
            echo = Box("beyond", source.title, source.number, (), [source.ports[link.port]])
            links.append(link._replace(source=self._add(echo), port=0))
            layers.append(layers[link.target] - 1)
            readers[link.source, link.port] += 1
        for (box, port), count in readers.items():
            links.append(Link(box, port, self._add(Box("beyond", f"to {count:,} far below"))))
            layers.append(layers[box] + 1)
        return Scene(self.boxes, links, layers)


def _shape(blob: Blob) -> str:
    dtype = "" if blob.dtype in (None, "float32") else f"{blob.dtype} "
    # Inference numbers the sizes that it cannot name, as in ?3.
    dims = ["?" if not dim or dim[0] == "?" else _short(dim, 12) for dim in blob.dims or ()]
    if blob.dims is None or set(dims) == {"?"}:
        return dtype.rstrip()
    sizes = "\N{MULTIPLICATION SIGN}".join(dims)
    return dtype + (_short(sizes, 40) or "scalar")


def _typed(blob: Blob) -> str:
    return f"{_short(blob.name, 200)} {_shape(blob)}".rstrip()


def _short(text: str, width: int = _NAME_WIDTH) -> str:
    """Names tend to differ at their ends, so most of what is kept comes from there."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 - width + 1 :]}"


def _few(lines: list[str], most: int = _MOST_LINES) -> list[str]:
    return (
        lines if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1:,} more"]
    )
