"""The stored values of a program's weights and placeholders."""

from collections.abc import Iterable

from netrule.errors import NetruleError, error
from netrule.graph.program import Program
from netrule.graph.tensors import Tensor
from netrule.runtime.constants import Constant
from netrule.runtime.executor import Executor
from netrule.runtime.kernels import OpFailure, unrunnable_ops
from netrule.runtime.schedule import Schedule, purity, reads, writes


class Weights:
    """One Constant per stored tensor, shared by all of a runner's plans."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants: dict[int, Constant] = {}
        self.untrained: set[int] = set()
        """The blobs, of those asked for so far, whose values come from random fills."""

    def constants(self, lowered: Program, blobs: Iterable[int]) -> dict[int, Constant]:
        """Return the stored values of `blobs`, running the init net for those that need it."""
        found, computed = {}, []
        for blob in blobs:
            tensor = lowered.tensors[blob]
            if blob not in self._program.tensors:
                found[blob] = _stored(tensor)
            elif blob in self._constants:
                found[blob] = self._constants[blob]
            elif tensor.load:
                found[blob] = self._constants[blob] = _stored(tensor)
            else:
                computed.append(blob)
        if computed:
            self._run_init(computed)
        return found | {blob: self._constants[blob] for blob in computed}

    def _run_init(self, blobs: list[int]) -> None:
        assert self._program.init is not None
        init = self._program.init()
        results = {blob: init.final[self._program.names[blob]] for blob in blobs}
        schedule = Schedule(init, results.values(), effects=False)
        if refused := unrunnable_ops(init, schedule.ops):
            raise NetruleError(*refused)
        try:
            values = Executor(schedule, {}, "it is in the init net").run({})
        except OpFailure as failure:
            raise error("op_failed", str(failure), init.path) from failure.__cause__
        random: set[int] = set()
        for op in schedule.ops:
            if purity(op) == "random" or not random.isdisjoint(reads(op)):
                random.update(writes(op))
        for blob, result in results.items():
            self._constants[blob] = Constant.holding(values[result])
            if result in random:
                self.untrained.add(blob)


def _stored(tensor: Tensor) -> Constant:
    assert tensor.load is not None
    return Constant(tensor.type, tensor.load)
