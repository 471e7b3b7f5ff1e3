"""A net's OperatorDef records as columns."""

from collections.abc import Sequence

from netrule.formats.caffe2 import messages
from netrule.formats.op_columns import Records


class OpColumns:
    def __init__(self, encoded: Sequence[bytes]) -> None:
        records = Records(messages.shallow("OperatorDef"), encoded)
        self.names, lists = records.names("input", "output", "control_input")
        self.inputs, self.outputs, self.controls = lists
        self.type, self.engine = records.text("type"), records.text("engine")
        self.args, self.device = records.sets("arg"), records.encoded("device_option")
        self.op_name = records.text("name").each()
        self.is_gradient = records.flags("is_gradient_op")
