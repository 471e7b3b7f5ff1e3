"""Earlier versions of ops, of which `onnx.reference` has only the newest, or a faulty one."""

from typing import Any

import numpy as np
from onnx.reference.ops import op_dequantize_linear, op_roi_align, op_scatter_elements

from netrule.graph.tensors import Array
from netrule.ops.families.matmul import as_matrix
from netrule.ops.reference.ops import StandardOp


class BatchNormalization(StandardOp):
    """From opset 7 to 13, only the number of outputs says whether it trains."""

    def _run(self, x: Array, *parameters: Array, epsilon: float, **given: Any) -> Any:
        if any(self.onnx_node.output[1:]):
            raise ValueError("BatchNormalization in training mode needs opset 14 or later")
        # With `spatial` = 0, the parameters have the image's axes too.
        scale, bias, mean, variance = (
            p.reshape(p.shape + (1,) * (x.ndim - 1 - p.ndim)).astype(np.float64) for p in parameters
        )
        return (((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype),)


class DequantizeLinear(op_dequantize_linear.DequantizeLinear_19):  # type: ignore[misc]
    """Opset 19 only added element types."""

    op_domain = ""

    def _run(self, *inputs: Any, axis: int, **given: Any) -> Any:
        return super()._run(*inputs, axis=axis)


class RoiAlign(op_roi_align.RoiAlign):  # type: ignore[misc]
    """Before opset 16, regions are not shifted by half a pixel."""

    op_domain = ""

    def _run(self, *inputs: Any, **given: Any) -> Any:
        given["coordinate_transformation_mode"] = "output_half_pixel"
        return super()._run(*inputs, **given)


class Scatter(op_scatter_elements.ScatterElements):  # type: ignore[misc]
    op_domain = ""


class Squeeze(StandardOp):
    """The original takes the axes one by one, and so needs them sorted and of one sign."""

    def _run(self, x: Array, axes: Any = None) -> Any:
        return (np.squeeze(x, tuple(axes) if axes else None),)


class Unsqueeze(StandardOp):
    """Like Squeeze."""

    def _run(self, x: Array, axes: Any) -> Any:
        return (np.expand_dims(x, tuple(axes)),)


class _OverRows(StandardOp):
    """Before opset 13, these take all axes from `axis` on together, and `axis` defaults to 1."""

    def _run(self, x: Array, **given: Any) -> Any:
        is_stated = any(attribute.name == "axis" for attribute in self.onnx_node.attribute)
        rows = as_matrix(x, given["axis"] if is_stated else 1)
        y = self.formula(rows - rows.max(1, keepdims=True)) if x.size else x
        return (y.reshape(x.shape).astype(x.dtype),)

    def formula(self, rows: Array) -> Any:
        raise NotImplementedError


class Softmax(_OverRows):
    def formula(self, rows: Array) -> Any:
        return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)


class LogSoftmax(_OverRows):
    def formula(self, rows: Array) -> Any:
        return rows - np.log(np.exp(rows).sum(1, keepdims=True))


class Hardmax(_OverRows):
    def formula(self, rows: Array) -> Any:
        return np.arange(rows.shape[1]) == rows.argmax(1, keepdims=True)
