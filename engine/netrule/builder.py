"""Build a Caffe2 model op by op."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netrule.conformance.caffe2_ops import op_misfits
from netrule.errors import Diagnostic, NetruleError, error
from netrule.formats import wire
from netrule.formats.caffe2 import fills, messages, stored
from netrule.formats.caffe2.messages import OP_FIELD
from netrule.formats.caffe2.placement import write_placement
from netrule.formats.protobuf import to_bytes
from netrule.graph.settings import Placement, Unspellable
from netrule.graph.tensors import TensorType
from netrule.model import Model, load


class NetBuilder:
    """Ops, types and arguments are spelt as in Caffe2.

    >>> net = NetBuilder()
    >>> net.output(net.op("Relu", [net.input("x", (1, 3))], "y"))
    >>> net.build().outputs
    ['y']
    """

    def __init__(self, name: str = "") -> None:
        self._net = messages.raw("NetDef")(name=to_bytes(name) or None)
        self._fills: list[bytes] = []
        self._inputs: dict[str, TensorType | None] = {}

    def input(
        self, name: str, shape: Sequence[int | None] | None = None, dtype: str = "float32"
    ) -> str:
        """Declare a fed blob, and return its name."""
        self._net.external_input.append(to_bytes(name))
        self._inputs[name] = None if shape is None else TensorType(dtype, tuple(shape))
        return name

    def weight(self, name: str, value: ArrayLike) -> str:
        """Declare a blob that the init net fills, and return its name. Floats become float32."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        try:
            fills.check_storable(array)
        except Unspellable as reason:
            raise error("bad_weight", f'"{name}": {reason}') from None
        self._net.external_input.append(to_bytes(name))
        self._fills.append(wire.field(OP_FIELD, fills.fill_record(name, array)))
        return name

    def op(
        self, type: str, inputs: str | Sequence[str], outputs: str | Sequence[str], /, **args: Any
    ) -> Any:
        """Append an op, and return `outputs`.

        `engine`, `device_type`, `device_id`, `node_name` and `seed` place it. Any other keyword is
        an argument: a number, a text, a list of either, or a NetBuilder for a nested net.
        """
        op = self._net.op.add(type=to_bytes(type))
        for field, names in ((op.input, inputs), (op.output, outputs)):
            field.extend(map(to_bytes, [names] if isinstance(names, str) else names))
        write_placement(op, Placement(*(args.pop(name, None) for name in Placement._fields)))
        for name, value in args.items():
            if isinstance(value, NetBuilder):
                op.arg.add(name=to_bytes(name)).n.CopyFrom(value._net)
            else:
                plain = value if isinstance(value, bytes) else np.asarray(value).tolist()
                op.arg.add().MergeFromString(stored.encode(name, plain).encoded)
        return outputs

    def output(self, *names: str) -> None:
        self._net.external_output.extend(map(to_bytes, names))

    def build(self, *, check: bool = True) -> Model:
        """Return the model. With `check`, refuse misspelt arguments, which Caffe2 would ignore."""
        model = load(self._net.SerializeToString(), b"".join(self._fills), inputs=self._inputs)
        if check:
            graph = model.graph
            if problems := [
                Diagnostic(misfit.cause, f"{graph.describe_op(misfit.op)} {misfit.detail}")
                for misfit in op_misfits(graph)
                if misfit.cause == "misspelt_argument" and misfit.op is not None
            ]:
                raise NetruleError(*problems)
        return model
