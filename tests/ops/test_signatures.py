import json

import onnx

from netrule.formats.discovery import open_model
from netrule.graph.signatures import builtin_signatures, count_range
from support.op_nets import op
from support.shared import SHARED, needs_shared


@needs_shared
def test_arity_and_in_place_pairs_are_ones_that_caffe2_allows():
    file = json.loads((SHARED / "goldens" / "op_schemas.json").read_text())
    (schemas,) = (value for key, value in file.items() if key != "about")
    faults = []
    for (format, type), (signature, spelling) in builtin_signatures().by_type.items():
        if format != "caffe2" or not (schema := schemas.get(type, {})).get("has_schema"):
            continue
        for side in ("inputs", "outputs"):
            slots = getattr(signature, side) if side == "outputs" or spelling.takes_inputs else ()
            fewest, most = count_range(slots)
            fewest = max(fewest, getattr(spelling, f"min_{side}"))
            most = min(most, getattr(spelling, f"max_{side}"))
            limit = schema[f"max_{side}"]
            if fewest < schema[f"min_{side}"] or (limit is not None and most > limit):
                faults.append((type, side))
        if not set(spelling.in_place) <= set(map(tuple, schema["inplace_allowed"])):
            faults.append((type, "in_place"))
        if set(spelling.enforced) != set(map(tuple, schema["inplace_enforced"])):
            faults.append((type, "enforced"))
    assert faults == []


def test_the_attributes_that_onnx_requires_are_required():
    faults = {
        (schema.name, name)
        for signature in builtin_signatures().values()
        for spelling in signature.spellings["onnx"]
        for schema in _onnx_schemas(spelling)
        for name, attribute in schema.attributes.items()
        if attribute.required and name not in spelling.requires
    }
    assert faults == set()


def _onnx_schemas(spelling):
    opsets = range(spelling.since, int(min(spelling.until, onnx.defs.onnx_opset_version())) + 1)
    for type in spelling.types:
        yield from (onnx.defs.get_schema(type, n) for n in opsets if onnx.defs.has(type, n))


def test_arguments_can_forbid_running_in_place():
    def pairs(text):
        (settings,) = open_model(text.encode()).graph().settings
        return list(settings.spelling.in_place)

    assert pairs(op("Add", "a b", "y")) == [(0, 0), (1, 0)]
    assert pairs(op("Add", "a b", "y", broadcast=1)) == [(0, 0)]
    assert pairs(op("AffineChannel", "x s b", "y", is_learnable=1)) == []
