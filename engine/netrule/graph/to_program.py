"""Turn a graph's columns into a Program."""

from collections import defaultdict
from functools import cache

import numpy as np

from netrule.graph.columns import NONE
from netrule.graph.graph import MAIN_NET, Graph, Role
from netrule.graph.program import Op, Program
from netrule.graph.tensors import Array, Tensor

_UNSET = Tensor.holding(np.empty(0, np.float32))


def to_program(graph: Graph) -> Program:
    """Return the model's own net. Blob ids are the graph's."""
    return _Builder(graph).build(MAIN_NET)


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = [graph.names[name] for name in graph.blobs.name.tolist()]
        self.nested: dict[int, dict[str, int]] = defaultdict(dict)
        self.hidden = {
            index: settings.signature.hidden
            for index, settings in enumerate(graph.settings)
            if settings.signature and settings.signature.hidden
        }
        for index, net in enumerate(graph.nets):
            self.nested[net.owner].setdefault(net.argument, index)

    def build(self, net: int) -> Program:
        graph, blobs, ports = self.graph, self.graph.blobs, self.graph.ports
        here = blobs.alive & (blobs.net == net)
        written = np.flatnonzero(here & (blobs.role == Role.ACTIVATION))
        final = self._by_name(written[np.argsort(graph.flow.written_at[written], kind="stable")])
        sources = np.flatnonzero(here & (blobs.role != Role.ACTIVATION))
        # A hidden blob that nothing fills is optional: it is empty unless it is fed.
        hidden = {name for names in self.hidden.values() for name in names}
        unused = sources[blobs.role[sources] == Role.UNUSED].tolist()
        unset = [blob for blob in unused if self.names[blob] in hidden]
        is_weight = (blobs.role[sources] == Role.WEIGHT) | np.isin(sources, unset)
        is_fed = np.isin(blobs.role[sources], (Role.INPUT, Role.UNUSED, Role.CAPTURE))
        inputs = self._by_name(sources[is_fed & ~is_weight])
        outputs = self._by_name(ports.blob[ports.is_output & (ports.net == net)])
        carriers = np.flatnonzero(here & (blobs.carries != NONE))
        is_main, init = net == MAIN_NET, graph.init
        declared = graph.declared if is_main else {}
        return Program(
            path=graph.path,
            format=graph.format,
            ops=self._ops(net),
            names=self.names,
            inputs=inputs,
            weights=self._by_name(sources[is_weight]),
            outputs=outputs if is_main else final,
            final=final,
            tensors={b: blobs.tensor[b] for b in sources.tolist() if blobs.tensor[b]}
            | dict.fromkeys(unset, _UNSET),
            constants=frozenset(sources[graph.flow.is_constant[sources]].tolist()),
            carried=dict(zip(blobs.carries[carriers].tolist(), carriers.tolist(), strict=True)),
            declared={blob: declared[name] for name, blob in inputs.items() if name in declared},
            init=cache(lambda: to_program(init())) if init and is_main else None,
            results=ports.blob[ports.is_output & (ports.net == net)].tolist(),
        )

    def _by_name(self, blobs: Array) -> dict[str, int]:
        return {self.names[blob]: blob for blob in blobs.tolist()}

    def _ops(self, net: int) -> list[Op]:
        graph, flow = self.graph, self.graph.flow
        placements, placement = flow.placement
        rows = graph.ops_in_order(net)
        rows = rows[~graph.ops_where(lambda settings: settings.interface)[rows]]
        shared = [(s.type, s.kind, s.args, s.problem) for s in graph.settings]
        inputs, outputs = flow.inputs, flow.outputs
        ops = []
        columns = (rows, graph.ops.position[rows], graph.ops.settings[rows], placement[rows])
        for row, position, settings, placed, sources in zip(
            *(column.tolist() for column in columns), graph.ops.sources[rows], strict=True
        ):
            type, kind, args, problem = shared[settings]
            seed = placements[placed].seed
            op = Op(
                position, type, kind, args, inputs[row], outputs[row], problem, seed, sources or ()
            )
            if settings in self.hidden:
                read = self._by_name(flow.reads.blob[flow.reads.op == row])
                op = op._replace(inputs=(*op.inputs, *map(read.__getitem__, self.hidden[settings])))
            if row in self.nested:
                signature = graph.settings[settings].signature
                skipped = signature.training_nets if signature else ()
                op = op._replace(
                    nets={
                        n: self.build(i) for n, i in self.nested[row].items() if n not in skipped
                    },
                    captured=self._by_name(flow.reads.blob[flow.reads.op == row]),
                    exported=self._by_name(flow.writes.blob[flow.writes.op == row]),
                )
            ops.append(op)
        return ops
