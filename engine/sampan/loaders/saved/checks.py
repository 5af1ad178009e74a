"""What the loaders and passes guarantee by construction, and a saved file can only claim.

Shapes are checked by the operators themselves, at each run. These are the dtypes, fields and constants that they trust.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ... import native
from ...errors import OperandError
from ...graph.dtypes import BOOL, COMPUTABLE, FLOAT32, INT64, DType, content_of, dtype_name, is_container
from ...graph.shapes import Shape
from ...ops.base import Operator, OpGraph
from ...ops.elementwise.functions import FUNCTIONS, arity
from ...ops.host.containers import present
from .schema import OPERATORS, check_operand_count

_LETTERS = {"F": ("f",), "B": ("b", "B")}  # NumPy's characters for the types
_ARITIES = {function.kernel: arity(name) for name, function in FUNCTIONS.items() if function.kernel}
_GATES = {"rnn": [""], "gru_reset_before": ["urc", "ruc"], "gru_reset_after": ["urc", "ruc"]}


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise OperandError(fault)


def check_operator(kind: str, op: Operator, graph: OpGraph) -> list[DType]:
    """Returns the outputs' dtypes."""
    entry, dtypes = OPERATORS[kind], [graph.dtypes[name] if name else None for name in op.inputs]
    for position, (letter, dtype) in enumerate(zip(check_operand_count(op, dtypes), dtypes, strict=False)):
        if dtype is not None and letter not in "Tt" and dtype.char not in _LETTERS[letter.upper()]:
            raise OperandError(f"its operand {position} cannot be {dtype_name(dtype)}")
    op.check_kinds(dtypes)
    results = op.output_dtypes(*dtypes)
    if not 1 <= len(op.outputs) <= min(len(results), entry.outputs or len(results)):
        raise OperandError(f"it cannot have {len(op.outputs)} outputs")
    if not op.takes_containers and any(dtype.names for dtype in results):
        raise OperandError("it gives tensors, not containers")
    if not op.has_kernel(*dtypes) and not op.computes and op.__class__.evaluate is Operator.evaluate:
        raise OperandError("it cannot run on operands of these types")
    for check in _CHECKS.get(kind, ()):
        check(op, graph)
    return results


def _constant_shape(op: Operator, position: int, graph: OpGraph) -> Shape:
    _require(op.inputs[position] in graph.constants, f"its operand {position} must be a constant")
    return graph.constants[op.inputs[position]].shape


def _epilogue(op: Any, graph: OpGraph) -> None:
    if op.activation:
        function = FUNCTIONS.get(op.activation.function)
        _require(
            function and function.kernel and arity(op.activation.function) == 1, "its activation must take one operand"
        )


def _linear(op: Any, graph: OpGraph) -> None:
    _require(len(_constant_shape(op, 1, graph)) == 2, "its weights must be a matrix")


def _quantizer(op: Any, graph: OpGraph) -> None:
    _require(op.function == "Quantize" + op.to.name.capitalize(), "it must quantise to its function's type")


def _integer_product(op: Any, graph: OpGraph) -> None:
    if op.quantizer:
        _quantizer(op.quantizer, graph)
    scaled = op.weight_scale is not None
    fused = op.quantizer or op.activation or scaled or op.operand(2) or op.operand(3) or op.operand(7)
    _require(op.real or not fused, "integer sums take no scale, bias, residual or activation")
    if scaled or op.operand(2):
        shape = _constant_shape(op, 1, graph)
        _require(op.channel_axis() == 1 or len(shape) == 2, "its weights must be a matrix")
        channels = shape[:1] if op.channel_axis() == 1 else shape[1:]
        fits = not scaled or (op.weight_scale.dtype == FLOAT32 and op.weight_scale.shape == channels)
        _require(fits, "it needs a float32 scale for each output channel")


def _chain(op: Any, graph: OpGraph) -> None:
    types = [op.result, *[graph.dtypes[name] for name in op.inputs]]
    _require(COMPUTABLE.issuperset(types), "a chain cannot compute with these types")
    _require(0 < len(op.program) <= native.MAP_INSTRUCTIONS, f"a chain cannot have {len(op.program)} instructions")
    for register, (kernel, operands, _, _) in enumerate(op.program, len(op.inputs)):
        _require(kernel in _ARITIES, f"the instruction {kernel!r:.60} is missing or unknown")
        if len(operands) != _ARITIES[kernel] or max(operands) >= register:
            raise OperandError(f"the instruction '{kernel}' cannot read the registers {list(operands)}")


def _byte_sum(op: Any, graph: OpGraph) -> None:
    kernels = [instruction.kernel for instruction in op.program]
    usual = kernels[:3] == ["dequantize", "dequantize", "add"] and kernels[3:-1] in ([], ["clip"])
    fits = usual and kernels[-1] == "quantize_" + op.result.name and op.program[1].operands[0] < 2
    _require(fits, "its program is no sum of bytes")


def _byte_table(op: Any, graph: OpGraph) -> None:
    _require(_constant_shape(op, 1, graph) == (256,), "its table must have 256 entries")


def _one_hot_product(op: Any, graph: OpGraph) -> None:
    classes, table = _constant_shape(op, 1, graph), _constant_shape(op, 2, graph)
    ids, numbers = (graph.dtypes[name] for name in op.inputs[:2])
    _require(ids == numbers and ids.kind == "i", "its ids and classes must be integers of one type")
    _require(set(classes[:-1]) <= {1} and table[:-1] == (classes[-1] + 1,), "its table must have one row to spare")


def _recurrent(op: Any, graph: OpGraph) -> None:
    fits = sorted(op.gates) == sorted("ifco") if op.cell == "lstm" else op.gates in _GATES[op.cell]
    _require(fits and 1 <= len(op.directions) <= 2, "its gates or directions do not suit its cell")


def _lod_reset(op: Any, graph: OpGraph) -> None:
    ordered = op.offsets[:1] == (0,) and list(op.offsets) == sorted(op.offsets)
    _require(ordered or any(op.inputs[1:]), "its offsets must start at 0 and not decrease")


def _forward(op: Any, graph: OpGraph) -> None:
    given = [present(graph.dtypes[name]) for name in op.inputs if name]
    _require(given in ([], [present(op.dtype)]), "it cannot change a type")


def _branches(op: Any, graph: OpGraph) -> None:
    for branch in op.branches:
        _require(
            {info.name for info in branch.inputs} <= set(op.inputs), "a branch reads a tensor that it is not given"
        )
        _require(len(branch.outputs) == len(op.outputs), "its branches must give all of its outputs")


def _check_body(op: Any, given: Sequence[DType]) -> None:
    """Segments run the kernels that their inputs' declared types call for."""
    declared = [present(info.dtype) for info in op.body.inputs]
    _require(declared == list(map(present, given)), "its body declares other inputs than it is given")


def _loop(op: Any, graph: OpGraph) -> None:
    _require(op.carried <= len(op.inputs[2:]), "it carries more values than it has")
    _check_body(op, [INT64, BOOL, *[graph.dtypes[name] for name in op.inputs[2:]]])


def _scan(op: Any, graph: OpGraph) -> None:
    scanned = op.inputs[op.carried : op.carried + len(op.input_axes)]
    fits = len(scanned) == len(op.input_axes) > 0 and op.carried + len(op.output_axes) == len(op.body.outputs)
    _require(
        fits and not any(is_container(graph.dtypes[name]) for name in scanned), "its axes do not suit its operands"
    )
    _check_body(op, [graph.dtypes[name] for name in op.inputs])


def _sequence_map(op: Any, graph: OpGraph) -> None:
    _require(len(op.inputs) == len(op.body.inputs), "its body declares other inputs than it is given")
    given = [(graph.dtypes[name], info.dtype) for name, info in zip(op.inputs, op.body.inputs, strict=True)]
    _check_body(op, [content_of(a) if is_container(a, "sequence") and not is_container(b) else a for a, b in given])


def _grams(op: Any, graph: OpGraph) -> None:
    fits = len(op.grams) == len(op.columns) == len(op.weights) and max(op.columns, default=-1) < op.width
    _require(fits, "each n-gram needs a column and a weight")


def _custom(op: Any, graph: OpGraph) -> None:
    _require(len(op.inputs) <= op.arity < len(op.inputs) + 1024, f"it cannot have {op.arity} operands")


_CHECKS: dict[str, list[Callable[[Any, OpGraph], None]]] = {
    "Linear": [_epilogue, _linear],
    "Conv": [_epilogue],
    "ConvTranspose": [_epilogue],
    "IntegerMatMul": [_epilogue, _integer_product],
    "IntegerConv": [_epilogue, _integer_product],
    "ScalarQuantize": [_quantizer],
    "Chain": [_chain],
    "AddBytes": [_chain, _byte_sum],
    "ByteTable": [_byte_table],
    "OneHotProduct": [_one_hot_product],
    "Recurrent": [_recurrent],
    "LodReset": [_lod_reset],
    "Forward": [_forward],
    "If": [_branches],
    "Loop": [_loop],
    "Scan": [_scan],
    "SequenceMap": [_sequence_map],
    "TfIdfVectorizer": [_grams],
    "Custom": [_custom],
}
