"""The dialect that rules see while a model is between the two formats."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netrule.formats import wire
from netrule.formats.onnx import messages
from netrule.formats.onnx.arguments import OnnxDialect
from netrule.formats.onnx.external import ExternalData
from netrule.formats.onnx.model_file import ModelFile, read_model
from netrule.formats.protobuf import to_bytes
from netrule.formats.source import Source
from netrule.graph.graph import MAIN_NET, Graph
from netrule.graph.settings import Settings
from netrule.graph.signatures import builtin_signatures
from netrule.graph.tensors import Array, Quantized
from netrule.language.compiler import builtin_compiler
from netrule.matching.rule_sets import RuleSet
from netrule.resources import RULES
from netrule.rewrite.lowering import ExecutorDialect

PACK = "to_onnx"
OPSET = 17
_IR_VERSION = 8


class ConversionDialect(ExecutorDialect):
    """Takes every kind as it is, so that a rule may leave the rest of its work to other rules."""

    def __init__(self, graph: Graph) -> None:
        self.empty_file = file = _empty_model(graph)
        self.onnx = OnnxDialect(
            file.header, file.opsets, builtin_signatures(), ExternalData(file.source)
        )

    def spell_node(self, type: str, given: Mapping[str, Any], counts: tuple[int, int]) -> Settings:
        return self.onnx.spell_node(type, given, counts)

    def check_storable(self, value: Array | Quantized) -> None:
        self.onnx.check_storable(value)

    def respell(self, settings: Settings, counts: tuple[int, int]) -> Settings:
        """Return an op as ONNX spells it, or raise Unspellable."""
        assert settings.signature
        if "node" in settings.args:
            return settings
        return self.onnx.spell(settings.signature, settings.args, None, counts)[0]


def converts(rules: RuleSet) -> bool:
    """Whether rules are for converting: part of the pack, or a user's that build ONNX nodes."""
    for rule in rules.rewrites():
        path = Path(rule.declaration.place.path)
        if rules.compiler is builtin_compiler():
            if path.stem.startswith(PACK):
                return True
        elif path.parent.resolve() != RULES.resolve() and any(b.is_literal for b in rule.builds):
            return True
    return False


def _empty_model(graph: Graph) -> ModelFile:
    model = messages.raw("ModelProto")(ir_version=_IR_VERSION, producer_name=b"netrule")
    model.opset_import.add(domain=b"", version=OPSET)
    name = graph.nets[MAIN_NET].name.encode(errors="ignore").decode() or "net"
    header = messages.raw("GraphProto")(name=to_bytes(name)).SerializeToString()
    encoded = model.SerializeToString() + wire.field(messages.GRAPH_FIELD, header)
    return read_model(Source(graph.path, encoded))
