"""The ops of a Caffe2 net that its registry would refuse, or whose arguments it would ignore."""

from collections.abc import Iterator, Sequence

from netrule.conformance.misfit import (
    Misfit,
    Schema,
    like_type,
    missing_arguments,
    misspellings,
    ops_by_use,
    wrong_counts,
)
from netrule.conformance.schemas import caffe2_schema, facts
from netrule.graph.graph import Graph
from netrule.graph.settings import Settings

_SLOTS_LISTED = 8
"""The in-place pairs of an op with any number of blobs are known only this far."""


def op_misfits(graph: Graph) -> Iterator[Misfit]:
    names, flow = graph.blobs.name.tolist(), graph.flow
    for (index, inputs, outputs), ops in ops_by_use(graph).items():
        settings = graph.settings[index]
        schema = caffe2_schema(settings.type)
        shared = [*_repeated_arguments(settings), *_by_schema(settings, schema, inputs, outputs)]
        yield from (misfit._replace(op=op) for op in ops for misfit in shared)
        if schema and "inputs" in schema and schema.get("in_place") != "any":
            for op in ops:
                read, written = (
                    [names[b] for b in side[op]] for side in (flow.inputs, flow.outputs)
                )
                if "enforced" in schema or not {*read}.isdisjoint(written):
                    for detail in _in_place(schema, read, written, graph.names):
                        yield Misfit("in_place", detail, op)


def _repeated_arguments(settings: Settings) -> Iterator[Misfit]:
    """Caffe2 lets an argument be repeated exactly."""
    last = {argument.name: argument for argument in settings.stored}
    for name in dict.fromkeys(a.name for a in settings.stored if a != last[a.name]):
        yield Misfit("duplicate_argument", f'gives the argument "{name}" different values')


def _by_schema(
    settings: Settings, schema: Schema | None, inputs: int, outputs: int
) -> Iterator[Misfit]:
    given = dict.fromkeys(argument.name for argument in settings.stored)
    if schema is None:
        if settings.signature is None:
            hint = like_type(settings.type, facts("caffe2")["ops"])
            yield Misfit("unknown_type", f"is of a type that stock Caffe2 lacks{hint}")
        return
    yield from wrong_counts(schema, inputs, outputs)
    yield from missing_arguments(schema, given)
    if settings.problem and settings.problem.startswith("its argument"):
        yield Misfit("bad_argument", f"is refused: {settings.problem}")
    spelt = settings.spelling.args.values() if settings.spelling else ()
    known = {*schema.get("args", "").split(), *(name for each in spelt for name in each.names)}
    yield from misspellings(given, known)


def _in_place(
    schema: Schema, read: Sequence[int], written: Sequence[int], names: Sequence[str]
) -> Iterator[str]:
    allowed, enforced = schema.get("in_place", ()), schema.get("enforced", ())
    if allowed:
        read, written = read[:_SLOTS_LISTED], written[:_SLOTS_LISTED]
    for i, name in enumerate(read):
        for o, other in enumerate(written):
            if name == other and [i, o] not in allowed:
                yield f'may not write its output {o} over its input {i}, "{names[name]}"'
            elif name != other and [i, o] in enforced:
                yield f'must write its output {o} over its input {i}, "{names[name]}"'
