"""One converted model serves every batch and image size."""

import itertools

import pytest

from support.converting import check_agreement, noise, small_model
from support.op_nets import op, stored

SIZES = [(1, 7, 8), (3, 9, 10), (2, 12, 11)]
WINDOWS = [(3, 2, 0), (3, 2, 1), (2, 2, 1), (2, 2, 0), (3, 3, 2), (2, 3, 1), (4, 3, 1)]


def images(channels_last=False):
    shapes = ((n, h, w, 4) if channels_last else (n, 4, h, w) for n, h, w in SIZES)
    return [{"x": noise(*shape)} for shape in shapes]


@pytest.mark.parametrize(
    "type, extra",
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_caffes_rounding_holds_at_every_size(type, extra):
    names = [f"y{index}" for index in range(len(WINDOWS))]
    ops = [
        op(type, "x", name, kernel=kernel, stride=stride, pad=pad, legacy_pad=3, **extra)
        for name, (kernel, stride, pad) in zip(names, WINDOWS, strict=True)
    ]
    model = small_model(*ops, outputs=names)
    check_agreement(model, model.convert(), *images())


def test_same_padding_holds_at_every_size():
    windows = [(k, s) for k, s in itertools.product((1, 2, 3, 4), (1, 2, 3)) if k >= s or s == 2]
    ops, init = [], []
    for k, s in windows:
        init.append(stored(f"w{k}{s}", noise(2, 4, k, k)))
        ops.append(op("Conv", f"x w{k}{s}", f"c{k}{s}", kernel=k, stride=s, legacy_pad=2))
        ops.append(op("MaxPool", "x", f"m{k}{s}", kernel=k, stride=s, legacy_pad=2))
        ops.append(op("AveragePool", "x", f"a{k}{s}", kernel=k, stride=s, legacy_pad=2))
    names = [f"{letter}{k}{s}" for k, s in windows for letter in "cma"]
    model = small_model(*ops, init=init, outputs=names)
    check_agreement(model, model.convert(), *images())


def test_a_net_with_channels_last():
    last = {"order": "NHWC"}
    model = small_model(
        op("Conv", "x w b", "t", kernel=3, pad=1, group=2, **last),
        op("SpatialBN", "t b b b v", "t", is_test=1, **last),
        op("MaxPool", "t", "p", kernel=3, stride=2, legacy_pad=3, **last),
        op("PRelu", "p b", "p", **last),
        op("Mul", "p v", "p", broadcast=1, axis_str="C", **last),
        op("ConvTranspose", "p u", "q", kernel=2, stride=2, **last),
        op("Concat", "q q", "y sizes", **last),
        init=[
            stored("w", noise(6, 3, 3, 2)),
            stored("u", noise(6, 2, 2, 5)),
            stored("b", noise(6)),
            stored("v", abs(noise(6, seed=1)) + 0.5),
        ],
    )
    check_agreement(model, model.convert(), *images(channels_last=True))


def test_legacy_broadcast_where_numpys_rule_would_fit_too():
    model = small_model(
        op("Sub", "x k", "y", broadcast=1, axis=1), init=[stored("k", noise(3))], x=(1, 3, 3, 3)
    )
    check_agreement(model, model.convert(), {"x": noise(3, 3, 3, 3)})


def test_softmax_spans_every_later_axis():
    model = small_model(op("Softmax", "x", "y"), x=(1, 4, None, None))
    check_agreement(model, model.convert(), *images())


def test_a_head_takes_an_empty_batch():
    model = small_model(
        op("GroupNorm", "x b b", "t", group=2),
        op("ChannelShuffle", "t", "s", group=2),
        op("FC", "s w b", "f"),
        op("Softmax", "f", "y"),
        init=[stored("w", noise(4, 16)), stored("b", noise(4))],
        x=(1, 4, 2, 2),
    )
    check_agreement(model, model.convert(), {"x": noise(0, 4, 2, 2)}, {"x": noise(3, 4, 2, 2)})
