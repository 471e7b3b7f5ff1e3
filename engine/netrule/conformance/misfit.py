"""One row of the tables `misfits` and `conflicts`, and what both formats' tests share."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.columns import NONE
from netrule.graph.graph import Graph
from netrule.text.plurals import counted

Schema = Mapping[str, Any]
Use = tuple[int, int, int]
"""The id of some settings, with a number of inputs and of outputs."""

_LEAST_LIKENESS = 0.75
_SHORTEST_STEM = 3


class Misfit(NamedTuple):
    cause: str
    detail: str
    op: int = NONE
    blob: int = NONE


def ops_by_use(graph: Graph) -> dict[Use, list[int]]:
    """Group the ops that a schema cannot tell apart."""
    edges, count = graph.edges, len(graph.ops)
    sides = np.bincount((2 * edges.op + edges.writes)[edges.slot != NONE], minlength=2 * count)
    uses = zip(graph.ops.settings.tolist(), sides[::2].tolist(), sides[1::2].tolist(), strict=True)
    groups: dict[Use, list[int]] = {}
    for op, (use, is_alive) in enumerate(zip(uses, graph.ops.alive.tolist(), strict=True)):
        if is_alive:
            groups.setdefault(use, []).append(op)
    return groups


def wrong_counts(schema: Schema, inputs: int, outputs: int) -> Iterator[Misfit]:
    for noun, count in (("input", inputs), ("output", outputs)):
        fewest, most = schema.get(f"{noun}s", (0, None))
        allowed = schema.get(f"{noun}_counts")
        # An unbounded list of counts is given only so far.
        if allowed and count not in allowed and (most is not None or count <= 16):
            wanted = " or ".join(map(str, allowed[:3])) + " or so on" * (len(allowed) > 3)
        elif count < fewest:
            wanted = f"{'' if fewest == most else 'at least '}{fewest}"
        elif most is not None and count > most:
            wanted = f"{'' if fewest == most else 'at most '}{most}"
        else:
            continue
        yield Misfit("arity", f"has {counted(count, noun)}, and takes {wanted}")


def meant(name: str, candidates: Collection[str]) -> str | None:
    """Return the candidate of which `name` is a slip of the pen, a stem or a longer form.

    >>> meant("nms_thres", ["nms_thresh"]), meant("eps", ["epsilon"]), meant("kernal", ["kernel"])
    ('nms_thresh', 'epsilon', 'kernel')
    >>> meant("cudnn_exhaustive_search", ["exhaustive_search"]), meant("pad_value", ["pad"])
    (None, None)
    >>> meant("pda", ["pad"])
    'pad'
    """
    word, by_lower_case = name.lower(), {other.lower(): other for other in sorted(candidates)}
    alike = [other for other in by_lower_case if abs(len(other) - len(word)) <= 2]
    found = difflib.get_close_matches(word, alike, 1, _LEAST_LIKENESS)
    found += [other for other in alike if sorted(other) == sorted(word)]
    for other in by_lower_case:
        stem, whole = sorted((word, other), key=len)
        if len(stem) >= _SHORTEST_STEM and whole.startswith(stem) and whole[len(stem) :].isalpha():
            found.append(other)
    return by_lower_case[found[0]] if found else None


def like_type(type: str, types: Iterable[str]) -> str:
    """Return a hint at the type that was meant. Many begin alike, so a stem is no sign."""
    right = meant(type, [other for other in types if abs(len(other) - len(type)) <= 1])
    return f'; the nearest is "{right}"' if right else ""


def misspellings(given: Collection[str], known: Collection[str]) -> Iterator[Misfit]:
    for name in given:
        if name not in known and (right := meant(name, {*known}.difference(given))):
            yield Misfit("misspelt_argument", f'ignores its argument "{name}"; it knows "{right}"')


def missing_arguments(schema: Schema, given: Collection[str]) -> Iterator[Misfit]:
    for name in schema.get("required", ()):
        if name not in given:
            yield Misfit("missing_argument", f'lacks the argument "{name}"')
