"""LSTM, GRU and plain RNN, over a padded batch or over LoD."""

from typing import Annotated, Any

from ... import native
from ...errors import OperandError
from ...graph.dtypes import FLOAT32, INT64, DType
from ...graph.fields import Record
from ...graph.lod import Lod
from ...graph.shapes import Shape, show
from ...graph.tracing import peek
from ...graph.value import Value
from ..base import OpGraph, require
from ..flow import MIXED, ROWS, SEQUENCES, Flow
from ..products.formats import BF16_WEIGHTS, F16, F32, Multiplier, WeightFormat
from ..steps import Steps
from .levels import bad_length, offsets_of, required_lod, sequence_count

_GATE_FUNCTIONS = ("affine", "sigmoid", "tanh", "relu", "leaky_relu", "hard_sigmoid", "elu", "softsign", "softplus")


class GateFunction(Record, saved_as="Activation"):
    """A sampan_gate_function of the header, with its parameters."""

    function: Annotated[str, _GATE_FUNCTIONS]
    alpha: float = 0.0
    beta: float = 0.0


SIGMOID, TANH = GateFunction("sigmoid"), GateFunction("tanh", 1.0, 1.0)
RELU, IDENTITY = GateFunction("relu"), GateFunction("affine", 1.0)


class Direction(Record):
    reverse: bool = False
    gate: GateFunction = SIGMOID
    candidate: GateFunction = TANH
    cell: GateFunction = TANH


class Recurrent(Multiplier):
    """The loop of a recurrent layer. The input's projection and the biases are ordinary operators before it.

    With D directions, G gates, H hidden units and N sequences, the operands are:
    the projected input, [steps, N, D * G * H], or [rows, D * G * H] with a LoD if `ragged`;
    the recurrent weights, [D, G * H, H];
    optional int64 lengths, [N], past which the output is 0;
    the optional first hidden and cell states, [D, N, H];
    optional terms: an LSTM's input, forget and output peepholes, [D, 3 * H], or the bias, [D, H], that joins a GRU's
    product before the reset.

    The outputs are all hidden states, [..., D * H]; the last hidden and cell states, [D, N, H]; and all cell states.
    """

    optional_outputs = True
    cell: Annotated[str, ("rnn", "lstm", "gru_reset_before", "gru_reset_after")]  # the candidate's product
    gates: str = ""  # as they lie: an LSTM's Input, Forget, Candidate, Output; a GRU's Update, Reset, then Candidate
    directions: tuple[Direction, ...] = (Direction(),)
    ragged: bool = False
    clip: float = 0.0  # bounds the sums before the gates' and the candidate's activations
    cell_clip: float = 0.0
    coupled: bool = False  # the forget gate is 1 minus the input gate
    update_renews: bool = False  # the update gate weighs the candidate, not the old state
    clears_empty: bool = False  # an empty sequence ends in zeros, not in its first state

    @property
    def type(self) -> str:
        return self.cell.partition("_")[0].upper()

    @property
    def gate_count(self) -> int:
        return len(self.gates) or 1

    def output_dtypes(
        self, data: DType, weights: DType, lengths: DType | None = None, *others: DType | None
    ) -> list[DType]:
        if any(dtype is not None and dtype != data for dtype in (weights, *others)):
            raise OperandError(f"the weights and states must be {data}, as the input is")
        if lengths is not None and lengths != INT64:
            raise OperandError(f"the lengths must be int64, not {lengths}")
        return [data] * min(len(self.outputs), 4 if self.cell == "lstm" else 2)

    def has_kernel(self, data: DType, *_: DType | None) -> bool:
        return bool(data == FLOAT32)

    def width(self, weights: Value) -> int:
        directions, gates = len(self.directions), self.gate_count
        if weights.rank != 3 or weights.shape[:2] != (directions, gates * weights.shape[2]):
            raise OperandError(
                f"the recurrent weights must be [{directions}, {gates} * hidden, hidden], not {show(weights.shape)}"
            )
        return weights.shape[2]

    def sequences(self, data: Value) -> int:
        return sequence_count(required_lod(data)[-1]) if self.ragged else data.shape[1]

    def output_shapes(
        self,
        data: Value,
        weights: Value,
        lengths: Value | None = None,
        hidden: Value | None = None,
        cell: Value | None = None,
        terms: Value | None = None,
    ) -> list[Shape]:
        directions, width = len(self.directions), self.width(weights)
        columns = directions * self.gate_count * width
        if data.rank != (2 if self.ragged else 3) or data.shape[-1] != columns:
            rows = "rows" if self.ragged else "steps, batch"
            raise OperandError(f"the projected input must be [{rows}, {columns}], not {show(data.shape)}")
        state = (directions, self.sequences(data), width)
        wanted = {
            "the lengths": state[1:2],
            "the first hidden state": state,
            "the first cell state": state,
            "the peepholes" if self.cell == "lstm" else "the bias": (
                directions,
                (3 if self.cell == "lstm" else 1) * width,
            ),
        }
        for (role, shape), value in zip(wanted.items(), (lengths, hidden, cell, terms), strict=True):
            if value and value.shape != shape:
                raise OperandError(f"{role} must have the shape {show(shape)}, not {show(value.shape)}")
        every = (*data.shape[:-1], directions * width)
        return [every, state, state, every][: len(self.outputs)]

    def output_lods(self, shapes: list[Shape], data: Value, *_: Value | None) -> list[Lod]:
        return [data.lod, (), (), data.lod][: len(shapes)]

    def axis_flow(self, outs: list[Value], *_: Value | None) -> Flow:
        every, state = (ROWS,) if self.ragged else (None, SEQUENCES), (None, SEQUENCES)
        return Flow([every, MIXED, (SEQUENCES,), state, state], [every, state, state, every])

    def describe_bad_index(self, index: int, limit: int) -> str:
        return bad_length(index, limit)

    def flops(self, outs: list[Value], data: Value, weights: Value, *_: Value | None) -> int:
        return 2 * data.size * weights.shape[2]

    def takes(self, weight_format: WeightFormat, weights: Shape) -> bool:
        return weight_format in (F32, F16, BF16_WEIGHTS)

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value]:
        """Each gate starts a panel of its own."""
        width = self.width(weights)
        by_gate = steps.reshaped(weights, (len(self.directions) * self.gate_count, width, width))
        return {"direct": self.weight_format.pack(steps, by_gate)}

    def emit(
        self, steps: Steps, outs: list[Value], data: Value, weights: Value, *optional: Value | None
    ) -> list[Value]:
        data = steps.with_unit_stride(data, -1)
        order = (1, 0, 2) if not self.ragged and peek(data.strides[0]) < peek(data.strides[1]) else None
        results = [steps.new(out, own) for out, own in zip(outs, (order, None, None, order), strict=False)]
        given = [value and steps.arranged(value) for value in optional]
        batch_axis = 0 if self.ragged else 1
        steps.call(
            "recurrent",
            **{"in": data},
            **dict(zip(("lengths", "first_hidden", "first_cell", "terms"), given, strict=False)),
            **dict(zip(("out", "last_hidden", "last_cell", "cells"), results, strict=False)),
            **({"offsets": offsets_of(data.lod[-1])} if self.ragged else {"steps": data.shape[0]}),
            panels=(weights.packed.forms if weights.packed else self.pack(steps, weights))["direct"],
            format=self.weight_format.code,
            cell=native.enum("cell_" + self.cell),
            sequences=self.sequences(data),
            width=weights.shape[2],
            in_step_stride=data.strides[0],
            in_sequence_stride=data.strides[batch_axis],
            out_step_stride=results[0].strides[0],
            out_sequence_stride=results[0].strides[batch_axis],
            gates=[self.gates.find(gate) for gate in ("ifco" if self.cell == "lstm" else "ur")],
            direction_count=len(self.directions),
            directions=list(map(_direction_arguments, self.directions)),
            clip=self.clip,
            cell_clip=self.cell_clip,
            coupled=self.coupled,
            update_renews=self.update_renews,
            clears_empty=self.clears_empty,
        )
        return results

    def check_saved(self, graph: OpGraph) -> None:
        orders = ("",) if self.cell == "rnn" else ("urc", "ruc")
        fits = sorted(self.gates) == sorted("ifco") if self.cell == "lstm" else self.gates in orders
        require(fits and 1 <= len(self.directions) <= 2, "its gates or directions do not suit its cell")


def _direction_arguments(direction: Direction) -> dict[str, Any]:
    arguments: dict[str, Any] = {"reverse": direction.reverse}
    for role in ("gate", "candidate", "cell"):
        own = getattr(direction, role)
        arguments[role] = {"function": native.enum("gate_" + own.function), "alpha": own.alpha, "beta": own.beta}
    return arguments
