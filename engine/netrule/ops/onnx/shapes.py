"""The shapes that ONNX infers for common ops, in the plain cases.

Asking ONNX costs ten times as much, after a slow import. A rule here gives what ONNX would, or
raises `Doubt`, and then ONNX is asked: so it alone says what is wrong with a node.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from netrule.graph.tensors import Dim
from netrule.ops.onnx.values import Value

Args = Mapping[str, Any]
Shape = Any
"""A tuple of sizes, each a number or a symbol."""
Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}
"""By op type. `rule(args, *inputs)` returns the shape of the one output, or a list of shapes.

Inputs have known ranks. `args` has the attributes, with the `opset` and the number of `outputs`.
The shape is None where `nodes.py` works out a better one.
"""
BROADCASTING = """Add Sub Mul Div Pow Mod Sum Mean Max Min Where And Or Xor Equal Less LessOrEqual
Greater GreaterOrEqual""".split()  # noqa: SIM905
READ_FLOATS = ("Resize", "Range")
"""The rules that look at the values of floats."""


class Doubt(Exception):
    """A rule does not cover a node, which may be wrong or only unusual."""


def _rule[R: Rule](types: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        RULES.update(dict.fromkeys(types.split(), rule))
        return rule

    return register


def _need(condition: object) -> None:
    if not condition:
        raise Doubt


def _differ(a: Dim, b: Dim) -> bool:
    return a != b and isinstance(a, int) and isinstance(b, int)


def _axis(args: Args, axis: int, rank: int) -> int:
    _need((-rank if args["opset"] >= 11 else 0) <= axis < rank)
    return axis % rank


def _axes(args: Args, axes: Sequence[int], rank: int) -> list[int]:
    counted = [_axis(args, axis, rank) for axis in axes]
    _need(len(set(counted)) == len(counted))
    return counted


def _numbers(x: Value | None, default: Any = None) -> Any:
    """Return the elements of a constant vector, or `default` if it is left out."""
    if x is None:
        return default
    _need(len(x.shape) == 1 and x.is_constant)
    return x.elements


@_rule("""Abs Cast CastLike Ceil Celu Clip Cos CumSum Elu Erf Exp Floor Gelu HardSigmoid HardSwish
Identity InstanceNormalization IsNaN LRN LeakyRelu Log Mish Neg Not PRelu Reciprocal Relu Round
Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh ThresholdedRelu""")
def _same(args: Args, x: Value, *others: Value | None) -> Shape:
    return x.shape


@_rule("QuantizeLinear DequantizeLinear")
def _quantize(args: Args, x: Value, scale: Value, zero: Value | None = None) -> Shape:
    _need("output_dtype" not in args and "block_size" not in args)
    return x.shape


@_rule("Dropout")
def _dropout(args: Args, x: Value, *scalars: Value | None) -> list[Shape]:
    _need(not any(scalar and scalar.shape for scalar in scalars))
    return [x.shape, x.shape if args["opset"] >= 10 else None][: args["outputs"]]


@_rule("Softmax LogSoftmax")
def _softmax(args: Args, x: Value) -> Shape:
    _axis(args, args.get("axis", -1 if args["opset"] >= 13 else 1), len(x.shape))
    return x.shape


@_rule("LayerNormalization")
def _layer_norm(args: Args, x: Value, *parameters: Value | None) -> Shape:
    _axis(args, args.get("axis", -1), len(x.shape))
    return x.shape


@_rule("BatchNormalization")
def _batch_norm(args: Args, x: Value, *parameters: Value) -> Shape:
    _need(len(x.shape) > 1 and not args.get("training_mode"))
    _need({parameter.shape for parameter in parameters} == {x.shape[1:2]})
    return x.shape


def _check_broadcast(*shapes: Shape) -> None:
    for axis in range(1, max(map(len, shapes)) + 1):
        sizes = {shape[-axis] for shape in shapes if len(shape) >= axis}
        if len(sizes) > 1:
            _need(len([size for size in sizes if size != 1 and isinstance(size, int)]) < 2)


@_rule(" ".join(BROADCASTING))
def _broadcasting(args: Args, *inputs: Value) -> None:
    _check_broadcast(*[x.shape for x in inputs])


@_rule("Expand")
def _expand(args: Args, x: Value, sizes: Value) -> None:
    _need(len(sizes.shape) == 1 and sizes.elements is not None)
    _need(not any(isinstance(size, int) and size < 0 for size in sizes.elements))
    _check_broadcast(x.shape, sizes.elements)


@_rule("MatMul")
def _matmul(args: Args, a: Value, b: Value) -> Shape:
    _need(len(a.shape) > 1 and len(b.shape) > 1 and not _differ(a.shape[-1], b.shape[-2]))
    left, right = a.shape[:-2], b.shape[:-2]
    if left == right or not left or not right:
        return *(left or right), a.shape[-2], b.shape[-1]
    _check_broadcast(left, right)
    pairs = zip_longest(left[::-1], right[::-1], fillvalue=1)
    return *[_wider(*pair) for pair in pairs][::-1], a.shape[-2], b.shape[-1]


def _wider(a: Dim, b: Dim) -> Dim:
    if a == b or 1 in (a, b):
        return b if a == 1 else a
    return a if isinstance(a, int) else b if isinstance(b, int) else None


@_rule("Gemm")
def _gemm(args: Args, a: Value, b: Value, c: Value | None = None) -> Shape:
    _need(len(a.shape) == len(b.shape) == 2)
    rows, inner = a.shape[::-1] if args.get("transA") else a.shape
    other, columns = b.shape[::-1] if args.get("transB") else b.shape
    _need(not _differ(inner, other))
    pairs = zip(c.shape[::-1], (columns, rows), strict=False) if c else ()
    _need(not c or len(c.shape) < 3)
    _need(not any(size != 1 and _differ(size, wanted) for size, wanted in pairs))
    return rows, columns


def _windows(args: Args, x: Value, kernel: Shape) -> Shape:
    """Return how many windows fit on each spatial axis."""
    rank = len(x.shape) - 2
    strides, dilations = args.get("strides", (1,) * rank), args.get("dilations", (1,) * rank)
    pads, mode = args.get("pads", (0,) * 2 * rank), args.get("auto_pad", "NOTSET")
    _need(0 < rank == len(kernel) == len(strides) == len(dilations) and len(pads) == 2 * rank)
    _need(min(*kernel, *strides, *dilations) > 0 and min(pads) >= 0)
    _need(
        mode == "NOTSET" or ("pads" not in args and mode in ("VALID", "SAME_UPPER", "SAME_LOWER"))
    )
    counts: list[Dim] = []
    for axis, size in enumerate(x.shape[2:]):
        if not isinstance(size, int):
            counts.append(None)
            continue
        room = size + pads[axis] + pads[rank + axis] - (kernel[axis] - 1) * dilations[axis] - 1
        room, step = size - 1 if mode.startswith("SAME") else room, strides[axis]
        _need(0 <= room < 2**23 and size)
        if args.get("ceil_mode"):
            # Opsets differ on a last window that starts in the padding.
            room += -room % step
            _need(args["ceil_mode"] == 1 and mode == "NOTSET" and room < size + pads[axis])
        counts.append(room // step + 1)
    return tuple(counts)


@_rule("Conv")
def _conv(args: Args, x: Value, w: Value, bias: Value | None = None) -> Shape:
    kernel, group = w.shape[2:], args.get("group", 1)
    _need(len(x.shape) == len(w.shape) > 2 and w.type.elements and group > 0)
    _need(args.get("kernel_shape", kernel) == kernel and w.shape[0] % group == 0)
    _need(not _differ(x.shape[1], w.shape[1] * group) and (not bias or bias.shape == w.shape[:1]))
    return x.shape[0], w.shape[0], *_windows(args, x, kernel)


@_rule("ConvTranspose")
def _conv_transpose(args: Args, x: Value, w: Value, bias: Value | None = None) -> Shape:
    kernel, group, rank = w.shape[2:], args.get("group", 1), len(x.shape) - 2
    _need(len(x.shape) == len(w.shape) > 2 and w.type.elements and group > 0)
    _need(args.get("kernel_shape", kernel) == kernel and x.shape[1] == w.shape[0])
    _need(w.shape[0] % group == 0 and (not bias or bias.shape == (w.shape[1] * group,)))
    _need("output_shape" not in args and args.get("auto_pad", "NOTSET") == "NOTSET")
    strides, dilations = args.get("strides", (1,) * rank), args.get("dilations", (1,) * rank)
    pads, extra = args.get("pads", (0,) * 2 * rank), args.get("output_padding", (0,) * rank)
    _need(rank == len(strides) == len(dilations) == len(extra) and len(pads) == 2 * rank)
    _need(min(*strides, *dilations) > 0 and min(*pads, *extra) >= 0)
    sizes: list[Dim] = []
    for axis, size in enumerate(x.shape[2:]):
        _need(extra[axis] < strides[axis])
        rest = (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis] - sum(pads[axis::rank])
        sizes.append((size - 1) * strides[axis] + rest if isinstance(size, int) else None)
    return x.shape[0], w.shape[1] * group, *sizes


@_rule("MaxPool AveragePool")
def _pool(args: Args, x: Value) -> Shape:
    return *x.shape[:2], *_windows(args, x, args["kernel_shape"])


@_rule("GlobalAveragePool GlobalMaxPool")
def _global_pool(args: Args, x: Value) -> Shape:
    _need(len(x.shape) > 2)
    return x.shape[:2] + (1,) * (len(x.shape) - 2)


@_rule("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
def _reduce(args: Args, x: Value, given: Value | None = None) -> Shape:
    axes = _axes(args, _numbers(given, args.get("axes", ())), len(x.shape))
    _need(args.get("keepdims", 1) in (0, 1) and not args.get("noop_with_empty_axes"))
    kept = (1,) * int(args.get("keepdims", 1))
    parts = (kept if axis in axes or not axes else (size,) for axis, size in enumerate(x.shape))
    return sum(parts, ())


@_rule("ArgMax ArgMin")
def _extreme(args: Args, x: Value) -> Shape:
    return _reduce({**args, "axes": [args.get("axis", 0)]}, x)


@_rule("Flatten")
def _flatten(args: Args, x: Value) -> None:
    if args.get("axis", 1) != len(x.shape):
        _axis(args, args.get("axis", 1), len(x.shape))
    _need(math.prod(size or 1 for size in x.shape if isinstance(size, int)) < 2**62)


@_rule("Reshape")
def _reshape(args: Args, x: Value, sizes: Value) -> None:
    _need(len(sizes.shape) == 1 and sizes.elements)
    if not sizes.is_constant:
        return
    wanted, fixed = sizes.elements, [size for size in x.shape if isinstance(size, int)]
    _need(min(wanted) >= -1 and wanted.count(-1) < 2 and 0 < math.prod(fixed) < 2**62)
    _need(0 not in (wanted if args.get("allowzero") else wanted[len(x.shape) :]))
    copied = [size or x.shape[axis] for axis, size in enumerate(wanted) if size != -1]
    given = math.prod(size for size in copied if isinstance(size, int))
    _need(given < 2**62)
    if len(x.shape) - len(fixed) == sum(not isinstance(size, int) for size in copied):
        _need(math.prod(fixed) % given == 0 if -1 in wanted else math.prod(fixed) == given)


@_rule("Transpose")
def _transpose(args: Args, x: Value) -> Shape:
    order = args.get("perm", range(len(x.shape))[::-1])
    _need(x.shape and sorted(order) == list(range(len(x.shape))))
    return tuple(x.shape[axis] for axis in order)


@_rule("Squeeze")
def _squeeze(args: Args, x: Value, given: Value | None = None) -> Shape:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    stated = _numbers(given, args.get("axes"))
    _need(stated or (stated is None and args["opset"] >= 13 and x.type.elements is not None))
    axes = _axes(args, stated or ones, len(x.shape))
    _need(axes == sorted(axes) and not any(_differ(x.shape[axis], 1) for axis in axes))
    return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


@_rule("Unsqueeze")
def _unsqueeze(args: Args, x: Value, given: Value | None = None) -> Shape:
    stated, shape = _numbers(given, args.get("axes")), list(x.shape)
    _need(stated)
    for axis in sorted(_axes(args, stated, len(shape) + len(stated))):
        shape.insert(axis, 1)
    return tuple(shape)


@_rule("Concat")
def _concat(args: Args, *inputs: Value) -> Shape:
    first = inputs[0].shape
    axis = _axis(args, args["axis"], len(first))
    if len(inputs) == 1 and args["opset"] >= 11:
        return first
    _need(all(len(x.shape) == len(first) for x in inputs))
    shape: list[Dim] = []
    for index, sizes in enumerate(zip(*[x.shape for x in inputs], strict=True)):
        numbers = [size for size in sizes if isinstance(size, int)]
        if index == axis:
            shape.append(sum(numbers) if len(numbers) == len(sizes) else None)
        else:
            _need(len(set(numbers)) < 2)
            shape.append((numbers or sizes)[0])
    return tuple(shape)


@_rule("Split")
def _split(args: Args, x: Value, given: Value | None = None) -> list[Shape]:
    axis, count = _axis(args, args.get("axis", 0), len(x.shape)), args["outputs"]
    size, parts = x.shape[axis], _numbers(given, args.get("split"))
    _need(isinstance(size, int))
    _need(args.get("num_outputs") == (count if parts is None and args["opset"] >= 18 else None))
    parts = (size // count,) * count if parts is None else parts
    _need(len(parts) == count and sum(parts) == size)
    return [(*x.shape[:axis], part, *x.shape[axis + 1 :]) for part in parts]


@_rule("Gather")
def _gather(args: Args, x: Value, indices: Value) -> Shape:
    axis = _axis(args, args.get("axis", 0), len(x.shape))
    return x.shape[:axis] + indices.shape + x.shape[axis + 1 :]


@_rule("Slice")
def _slice(args: Args, x: Value, *bounds: Value | None) -> Shape:
    _need(x.shape and args["opset"] >= 11 and all(b is None or len(b.shape) == 1 for b in bounds))
    if not all(bound is None or bound.is_constant for bound in bounds):
        return (None,) * len(x.shape)
    starts, ends, axes, steps = map(_numbers, (*bounds, None, None)[:4])
    axes = _axes(args, range(len(starts)) if axes is None else axes, len(x.shape))
    steps, shape = (1,) * len(starts) if steps is None else steps, list(x.shape)
    _need(0 < len(starts) == len(ends) == len(axes) == len(steps))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        _need(0 < step < 2**31 and size != 0)
        shape[axis] = len(range(size)[start:end:step]) if isinstance(size, int) else None
    return tuple(shape)


@_rule("Pad")
def _pad(args: Args, x: Value, given: Value | None = None, *rest: Value | None) -> Shape:
    pads, rank = _numbers(given, args.get("pads", ())), len(x.shape)
    _need(len(pads) == 2 * rank > 0 and len(rest) < 2 and min(pads) >= 0)
    added = (before + after for before, after in zip(pads, pads[rank:], strict=False))
    return tuple(
        size + more if isinstance(size, int) else None if more else size
        for size, more in zip(x.shape, added, strict=True)
    )


@_rule("Resize")
def _resize(args: Args, x: Value, *given: Value | None) -> Shape:
    _need(args["opset"] >= 11 and args.keys().isdisjoint(("axes", "keep_aspect_ratio_policy")))
    _, scales, sizes = (*given, None, None, None)[:3]
    if sizes and scales and scales.shape == (0,) and scales.is_constant:
        scales = None
    _need((scales is None) != (sizes is None))
    _need(len(_numbers(scales or sizes)) == len(x.shape) > 0)
    if sizes:
        _need(min(sizes.elements) > 0)
        return tuple(sizes.elements)
    pairs = list(zip(x.shape, _numbers(scales), strict=True))
    _need(
        all(scale in (0.25, 0.5, 1, 2, 4, 8) and not _is_past(size, 2**20) for size, scale in pairs)
    )
    return tuple(int(size * scale) if isinstance(size, int) else None for size, scale in pairs)


def _is_past(size: Dim, limit: int) -> bool:
    return isinstance(size, int) and size > limit


@_rule("Shape")
def _shape(args: Args, x: Value) -> Shape:
    return (len(x.shape[args.get("start") : args.get("end")]),)


@_rule("ConstantOfShape")
def _filled(args: Args, sizes: Value) -> None:
    _need(len(sizes.shape) == 1 and sizes.elements is not None)
    _need(not any(isinstance(size, int) and size < 0 for size in sizes.elements))


@_rule("Range")
def _range(args: Args, *bounds: Value) -> Shape:
    _need(not any(bound.shape for bound in bounds))
    if not all(bound.is_constant for bound in bounds):
        return (None,)
    start, limit, step = (bound.elements[0] for bound in bounds)
    _need(bounds[0].type.dtype == "int64" and step and max(map(abs, (start, limit, step))) < 2**31)
    return (len(range(start, limit, step)),)
