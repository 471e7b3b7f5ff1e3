"""Write a scene as SVG. The font is monospaced, so sizes need no font library."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import accumulate

from rich.cells import cell_len

from netrule.drawing.layout import Link, place
from netrule.drawing.scene import Box, Scene
from netrule.text.inert import one_line, printable

STYLE = files("netrule.drawing").joinpath("picture.css").read_text("utf-8")

_LARGE, _SMALL = 7.3, 6.1
"""The width of a character, in each size of text."""
_HEAD, _LINE, _LABEL, _PAD, _MARGIN = 24, 13, 17, 9, 14
_ARROW, _PORT_GAP = 6, 14
_LEAST_GAP, _MOST_GAP = 20, 90


def to_svg(scene: Scene, caption: Sequence[str] = (), styled: bool = True) -> str:
    """Without `styled`, the page around it must have STYLE."""
    canvas = _Canvas(scene, _MARGIN + len(caption) * (_LINE + 3) + _PAD * bool(caption))
    widest = max((_width(line, _LARGE) for line in caption), default=0)
    width, height = round(max(canvas.width, widest) + 2 * _MARGIN), round(canvas.height + _MARGIN)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="netrule" role="img" width="{width}"'
        f' height="{height}" viewBox="{-_MARGIN} 0 {width} {height}">',
        f"<style>{STYLE}</style>" if styled else "",
        f'<rect class="paper" x="{-_MARGIN}" width="{width}" height="{height}"/>',
        *(
            _text("caption", 0, _MARGIN + 10 + i * (_LINE + 3), line)
            for i, line in enumerate(caption)
        ),
        *canvas.wires(),
        *map(canvas.box, range(len(scene.boxes))),
        "</svg>",
    ]
    return "\n".join(filter(None, parts)) + "\n"


class _Canvas:
    def __init__(self, scene: Scene, top: float) -> None:
        self.boxes, self.links, self.layers = scene
        self.arrivals: dict[int, list[Link]] = defaultdict(list)
        for link in self.links:
            self.arrivals[link.target].append(link)
        self.widths = [_box_width(box) for box in self.boxes]
        labels = [[_width(label, _SMALL) + _PAD for label in box.ports] for box in self.boxes]
        for index, room in enumerate(labels):
            least = sum(room) if len(room) > 1 else 0
            self.widths[index] = max(self.widths[index], least, 8 * len(self.arrivals[index]))
        extents = [max(width, sum(room)) for width, room in zip(self.widths, labels, strict=True)]
        self.x, self.lanes = place(extents, self.layers, self.links)
        self.port_x = [
            [
                x + end - size / 2 - sum(room) / 2
                for end, size in zip(accumulate(room), room, strict=True)
            ]
            for x, room in zip(self.x, labels, strict=False)
        ]
        self.width = max(
            [*self.x, *(x + extent / 2 for x, extent in zip(self.x, extents, strict=False))],
            default=0,
        )
        self.tops, self.bottoms = self._rows(top)
        self.height = self.bottoms[-1] if self.bottoms else top

    def _rows(self, top: float) -> tuple[list[float], list[float]]:
        """Return where each layer starts and ends. Wires that go far sideways get more room."""
        heights = [0.0] * (max(self.layers, default=-1) + 1)
        spans = list(heights)
        for box, layer in zip(self.boxes, self.layers, strict=True):
            heights[layer] = max(heights[layer], _full_height(box))
        for link in self.links:
            layer = self.layers[link.target] - 1
            spans[layer] = max(spans[layer], abs(self._last_x(link) - self.x[link.target]))
        for (source, port), lane in self.lanes.items():
            x = self.port_x[source][port]
            for layer, point in enumerate(lane, self.layers[source]):
                spans[layer], x = max(spans[layer], abs(self.x[point] - x)), self.x[point]
        tops, bottoms = [], []
        for height, span in zip(heights, spans, strict=True):
            tops.append(top)
            bottoms.append(top + height)
            top += height + min(_LEAST_GAP + round(span / 8), _MOST_GAP)
        return tops, bottoms

    def _last_x(self, link: Link) -> float:
        """Return where a link leaves the layer above its target."""
        between = self.layers[link.target] - self.layers[link.source] - 1
        if between:
            return self.x[self.lanes[link.source, link.port][between - 1]]
        return self.port_x[link.source][link.port]

    def wires(self) -> Iterator[str]:
        for (source, port), lane in self.lanes.items():
            layer, x = self.layers[source], self.port_x[source][port]
            box = self.boxes[source]
            y = self.tops[layer] + (_full_height(box) if box.ports[port] else _height(box))
            path = f"M{x:.0f} {y:.0f}"
            for above, point in enumerate(lane, layer):
                if abs(self.x[point] - x) >= 0.5:
                    path += f"V{self.bottoms[above]:.0f}"
                    path += _curve(x, self.bottoms[above], self.x[point], self.tops[above + 1])
                    x = self.x[point]
            yield f'<path class="wire" d="{path}V{self.bottoms[layer + len(lane)]:.0f}"/>'
        for target, links in self.arrivals.items():
            if links:
                yield from self._arrivals(target, sorted(links, key=self._last_x))

    def _arrivals(self, target: int, links: Sequence[Link]) -> Iterator[str]:
        layer = self.layers[target]
        start, end = self.bottoms[layer - 1], self.tops[layer] - _ARROW
        step = min(1.5 * _PORT_GAP, self.widths[target] / len(links))
        wires = heads = ""
        for index, link in enumerate(links):
            origin, x = self._last_x(link), self.x[target] + (index - (len(links) - 1) / 2) * step
            wires += f"M{origin:.0f} {start:.0f}{_curve(origin, start, x, end)}"
            heads += f"M{x:.0f} {end + _ARROW:.0f}l-3-{_ARROW}h6z"
            if link.slot is not None and step >= _PORT_GAP:
                yield _text("slot", x + 4, end + 4, str(link.slot))
        yield f'<path class="wire" d="{wires}"/><path class="head" d="{heads}"/>'

    def box(self, index: int) -> str:
        box, width = self.boxes[index], round(self.widths[index])
        left, height = self.x[index] - width / 2, _height(box)
        corner = _HEAD // 2 if box.style.startswith(("end", "beyond")) else 5
        parts = [
            f"<title>{escape(printable(box.tooltip), quote=False)}</title>" * bool(box.tooltip),
            f'<rect x="3" y="-3" width="{width}" height="{height}" rx="5"/>'
            * ("holder" in box.style),
            f'<rect width="{width}" height="{height}" rx="{corner}"/>',
            _text("name", _PAD, 16, box.title),
            _text("number", width - _PAD, 16, box.number),
            *(_text("line", _PAD, _HEAD + 7 + i * _LINE, line) for i, line in enumerate(box.lines)),
            *(
                _text("shape", x - left, height + 12, label)
                for x, label in zip(self.port_x[index], box.ports, strict=True)
            ),
        ]
        origin = f"{left:.0f} {self.tops[self.layers[index]]:.0f}"
        return f'<g class="{box.style}" transform="translate({origin})">{"".join(parts)}</g>'


def _box_width(box: Box) -> float:
    head = _width(box.title, _LARGE) + (_width(box.number, _SMALL) + _PAD if box.number else 0)
    return max([head, *(_width(line, _SMALL) for line in box.lines)]) + 2 * _PAD


def _height(box: Box) -> int:
    return _HEAD + len(box.lines) * _LINE + 2 * bool(box.lines)


def _full_height(box: Box) -> int:
    return _height(box) + _LABEL * any(box.ports)


def _width(text: str, character: float) -> float:
    return cell_len(one_line(text)) * character


def _text(style: str, x: float, y: float, text: str) -> str:
    content = escape(one_line(text), quote=False)
    return content and f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{content}</text>'


def _curve(x0: float, y0: float, x1: float, y1: float) -> str:
    if abs(x1 - x0) < 0.5:
        return f"V{y1:.0f}"
    middle = (y0 + y1) / 2
    return f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle:.0f} {x1:.0f} {y1:.0f}"
