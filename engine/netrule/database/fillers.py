"""The tables that another module fills, one graph at a time.

Each function takes a graph and returns its columns, with the graph's own ids and without `model`.
"""

FILLERS: dict[str, str] = {
    "fixed_ops": "netrule.graph.fixed:fixed_op_columns",
    "repeated_ops": "netrule.graph.repeats:repeated_op_columns",
    "twins": "netrule.graph.twins:twin_columns",
    "misfits": "netrule.inspection.misfits:misfits",
    "conflicts": "netrule.inspection.conflicts:conflicts",
    "dead_ops": "netrule.inspection.dead_ops:dead_ops",
    "constant_flags": "netrule.inspection.constant_flags:constant_flags",
    "init_ops": "netrule.inspection.caffe2_init:init_ops",
    "weight_values": "netrule.inspection.weight_values:weight_values",
    "off_onednn": "netrule.inspection.off_onednn:off_onednn",
    "as_onnx": "netrule.inspection.as_onnx:as_onnx",
}
