"""ONNX's RNN, GRU and LSTM. Those of `onnx.reference` ignore lengths, clipping and activations."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from netrule.graph.tensors import Array
from netrule.ops.reference.ops import StandardOp

# Each has its formula, and the parameters that it takes with their defaults.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float | None]]] = {
    "relu": (lambda x: np.maximum(x, 0), {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), {}),
    "softsign": (lambda x: x / (1 + abs(x)), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (lambda x, alpha: np.where(x < 0, alpha * x, x), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), {"alpha": 1}),
    "elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": None, "beta": None}),
    "hardsigmoid": (
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
}
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Cell(NamedTuple):
    """What the steps of one direction share."""

    recurrence: Array
    bias: Array
    peepholes: Array | None
    activations: list[Callable[[Array], Array]]
    clip: float | None

    def gate(self, activation: int, x: Array) -> Array:
        clipped = x if self.clip is None else np.clip(x, -self.clip, self.clip)
        return self.activations[activation](clipped)


def _activations(names: list[str], given: dict[str, Any]) -> Iterator[Callable[[Array], Array]]:
    """Only the activations that take an alpha or a beta use one up."""
    stated = {key: iter(given[f"activation_{key}"] or ()) for key in ("alpha", "beta")}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f'there is no activation "{name}"')
        formula, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(stated[key], default) for key, default in defaults.items()}
        if None in parameters.values():
            raise ValueError(f"the activation {name} needs an alpha and a beta")
        yield partial(formula, **parameters)


class _Recurrent(StandardOp):
    usual_activations: tuple[str, ...]
    state_count = 1

    def step(self, cell: _Cell, x: Array, *state: Array) -> tuple[Array, ...]:
        """Return the next state, output first. `x` has the input's weights and bias applied."""
        raise NotImplementedError

    def _run(self, *inputs: Any, **given: Any) -> Any:
        padded: list[Any] = [*inputs, *[None] * (8 - len(inputs))]
        x, w, r, b, lengths, *initial, peepholes = padded
        dtype, directions = x.dtype, _IS_REVERSED[given["direction"]]
        if given["layout"]:
            x, *initial = (v if v is None else v.swapaxes(0, 1) for v in (x, *initial))
        x = x.astype(np.promote_types(dtype, np.float32))
        (steps, batch, _), width, count = x.shape, r.shape[-1], len(self.usual_activations)
        lengths = np.full(batch, steps) if lengths is None else lengths
        if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"sequence_lens must be {batch} lengths from 0 to {steps}")
        names = given["activations"] or [*self.usual_activations] * len(directions)
        if len(w) != len(directions) or len(names) < count * len(directions):
            raise ValueError("each direction needs its own weights and activations")
        activations = list(_activations(names, given))
        y = np.zeros((steps, len(directions), batch, width), x.dtype)
        last = np.zeros((self.state_count, *y.shape[1:]), x.dtype)
        for d, is_reversed in enumerate(directions):
            biases = np.split(np.zeros(2 * w.shape[1], x.dtype) if b is None else b[d], 2)
            cell = _Cell(
                r[d].T.astype(x.dtype),
                biases[1],
                None if peepholes is None else peepholes[d],
                activations[d * count : (d + 1) * count],
                given["clip"],
            )
            state, weighted = last[:, d], x @ w[d].T.astype(x.dtype) + biases[0]
            for part, value in zip(state, initial, strict=False):
                part[lengths > 0] = 0 if value is None else value[d, lengths > 0]
            for t in reversed(range(steps)) if is_reversed else range(steps):
                live = t < lengths
                state[:, live] = self.step(cell, weighted[t, live], *state[:, live])
                y[t, d, live] = state[0, live]
        if given["layout"]:
            y, last = y.transpose(2, 0, 1, 3), last.swapaxes(1, 2)
        return (y.astype(dtype), *last.astype(dtype))[: len(self.onnx_node.output)]


class RNN(_Recurrent):
    usual_activations = ("Tanh",)

    def step(self, cell: _Cell, x: Array, *state: Array) -> tuple[Array, ...]:
        return (cell.gate(0, x + state[0] @ cell.recurrence + cell.bias),)


class GRU(_Recurrent):
    usual_activations = ("Sigmoid", "Tanh")

    def step(self, cell: _Cell, x: Array, *state: Array) -> tuple[Array, ...]:
        (h,) = state
        gates, new = np.s_[..., : 2 * h.shape[1]], np.s_[..., 2 * h.shape[1] :]
        sums = x[gates] + h @ cell.recurrence[gates] + cell.bias[gates]
        update, reset = np.split(cell.gate(0, sums), 2, 1)
        if self.linear_before_reset:
            recalled = reset * (h @ cell.recurrence[new] + cell.bias[new])
        else:
            recalled = (reset * h) @ cell.recurrence[new] + cell.bias[new]
        return ((1 - update) * cell.gate(1, x[new] + recalled) + update * h,)


class LSTM(_Recurrent):
    usual_activations = ("Sigmoid", "Tanh", "Tanh")
    state_count = 2

    def step(self, cell: _Cell, x: Array, *state: Array) -> tuple[Array, ...]:
        h, c = state
        i, o, f, new = np.split(x + h @ cell.recurrence + cell.bias, 4, 1)
        peep_i, peep_o, peep_f = (
            (0, 0, 0) if cell.peepholes is None else cell.peepholes.reshape(3, -1)
        )
        admitted = cell.gate(0, i + peep_i * c)
        kept = 1 - admitted if self.input_forget else cell.gate(0, f + peep_f * c)
        c = kept * c + admitted * cell.gate(1, new)
        return cell.gate(0, o + peep_o * c) * cell.activations[2](c), c
