"""The operator contract, and the shape cache that all operators share."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from inspect import CO_VARARGS
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from ..errors import OperandError
from ..graph.dtypes import MOVABLE, Array, DType, dtype_name, kind_of
from ..graph.fields import Unsaved
from ..graph.graph import Graph, Node
from ..graph.limits import check_shape, check_shape_operand
from ..graph.lod import Lod
from ..graph.shapes import Shape
from ..graph.tracing import Traced, lift
from ..graph.value import Value
from .flow import Flow
from .steps import Steps

OpGraph: TypeAlias = Graph["Operator"]


class Signature(NamedTuple):
    """The shapes and LoDs of one application of an operator. Operands that are left out do not appear."""

    input_shapes: list[Shape]
    input_lods: list[Lod]
    output_shapes: list[Shape]
    output_lods: list[Lod]

    @staticmethod
    def of(inputs: Sequence[Value | None], outputs: Sequence[Value]) -> "Signature":
        given = [value for value in inputs if value]
        return Signature(
            [v.shape for v in given], [v.lod for v in given], [v.shape for v in outputs], [v.lod for v in outputs]
        )


class Host(Protocol):
    """What an operator may use when it runs between segments."""

    @property
    def random(self) -> "np.random.Generator": ...

    def check_memory(self, size: int) -> None: ...

    def run_graph(self, graph: OpGraph, inputs: Sequence[Array]) -> list[Array]: ...

    def run_rounds(self, op: Any, arrays: Sequence[Any]) -> Any:
        """Runs as many of a loop's rounds as C can, and gives their `Progress`, or None if there were none."""


class ShapeCache:
    """One operator's last signature, with the key that it was inferred for."""

    __slots__ = ("hits", "key", "misses", "signature")

    def __init__(self) -> None:
        self.key: Any = None
        self.signature = Signature([], [], [], [])
        self.hits = self.misses = 0  # calls of `infer_shape`, and nothing else


class Operator(Node, abstract=True):
    """One node of the op list.

    A subclass declares its fields as annotations. It gives `output_shapes`, and `emit` for C kernels or `compute` for
    NumPy, or both. Their parameters are its operands, and one with a default may be left out, as None. It has as many
    outputs as `output_dtypes` gives. Shape rules are pure integer arithmetic, so that they can be traced.
    """

    shape_inputs: ClassVar[tuple[int, ...]] = ()  # the operands whose values decide the shapes
    long_shape_inputs: ClassVar[bool] = False  # they count parts or sequences, not axes
    kernel_dtypes: ClassVar[Collection[DType]] = MOVABLE  # `emit` serves operands that all have one of these
    data_dependent: ClassVar[bool] = False  # the shapes are known only once `compute` has run
    deterministic: ClassVar[bool] = True
    takes_containers: ClassVar[bool] = False  # sequences, optionals and maps, besides tensors
    real_only: ClassVar[bool] = False  # it takes real numbers only
    widens_halves: ClassVar[bool] = True  # it may be given float32 for float16 and bfloat16
    optional_outputs: ClassVar[bool] = False  # it saves work if its last outputs are dropped
    unbounded_size: ClassVar[bool] = False  # a few numbers can make its result as large as they like
    builds_tables: ClassVar[bool] = False  # planning builds tables that grow with its result
    reads_elements: ClassVar[bool] = True
    moves_elements: ClassVar[bool] = False  # `compute` only rearranges, so it can take traced elements

    shape_cache: Unsaved[ShapeCache | None] = None
    planned_signature: Unsaved[Callable[[], Signature | None] | None] = None  # from a plan that ran in its place

    @property
    def type(self) -> str:
        return self.__class__.__name__

    @property
    def subgraphs(self) -> tuple[OpGraph, ...]:
        return ()

    def with_subgraphs(self, graphs: Sequence[OpGraph]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{self.type}({', '.join(filter(None, self.inputs))}) -> {', '.join(filter(None, self.outputs))}"

    # The shape cache

    @property
    def last_input_shapes(self) -> list[Shape]:
        return self._last().input_shapes

    @property
    def last_input_lods(self) -> list[list[list[int]]]:
        return [[list(level) for level in lod] for lod in self._last().input_lods]

    @property
    def last_output_shapes(self) -> list[Shape]:
        return self._last().output_shapes

    @property
    def last_output_lods(self) -> list[list[list[int]]]:
        return [[list(level) for level in lod] for lod in self._last().output_lods]

    def _last(self) -> Signature:
        planned = self.planned_signature and self.planned_signature()
        return planned or (self.shape_cache or ShapeCache()).signature

    def infer_shape(self, inputs: Sequence[Value | None]) -> list[Value]:
        """The outputs' shapes, dtypes and LoDs. The rules are consulted only if the key has changed."""
        cache = self.shape_cache = self.shape_cache or ShapeCache()
        for index in () if self.long_shape_inputs else self.shape_inputs:
            if index < len(inputs) and (operand := inputs[index]):
                check_shape_operand(operand.size)
        key, signature = self._cache_key(inputs), cache.signature
        if key is not None and key == cache.key:
            cache.hits += 1
        else:
            cache.misses += 1
            shapes = self.output_shapes(*inputs)
            for shape in shapes:
                check_shape(shape, self.unbounded_size)
            given = [value for value in inputs if value]
            lods = [value.lod for value in given]
            signature = Signature([value.shape for value in given], lods, shapes, self.output_lods(shapes, *inputs))
            if key is not None:  # traced sizes stay within their trace
                cache.key, cache.signature = key, signature
        dtypes = self.output_dtypes(*[value and value.dtype for value in inputs])
        outputs = list(map(Value, signature.output_shapes, dtypes))
        for output, lod in zip(outputs, signature.output_lods, strict=False):
            output.lod = lod
        return outputs

    def _cache_key(self, inputs: Sequence[Value | None]) -> list[Any] | None:
        """None if anything is traced: a hit would skip the guards that the rules leave."""
        key: list[Any] = []
        for index, value in enumerate(inputs):
            if value is None:
                continue
            deciding = value.elements.ravel().tolist() if index in self.shape_inputs else ()
            open_parts = deciding if value.has_traced_elements else ()
            if any(isinstance(part, Traced) for part in (*value.shape, *value.lod, *open_parts)):
                return None
            key.append((value.shape, value.dtype, value.lod, deciding))
        return key

    # The rules

    @classmethod
    @cache
    def operand_counts(cls) -> tuple[int, int, float]:
        """How many operands its rules need, how many they name, and how many they all take."""
        needed, named, most = 0, 0, math.inf
        for rule, before in ((cls.output_dtypes, 1), (cls.output_shapes, 1), (cls.compute, 1), (cls.emit, 3)):
            count = rule.__code__.co_argcount - before
            needed, named = max(needed, count - len(rule.__defaults__ or ())), max(named, count)
            most = most if rule.__code__.co_flags & CO_VARARGS else min(most, count)
        return needed, named, most

    def check_operands(self, dtypes: Sequence[DType | None]) -> None:
        needed, named, most = self.operand_counts()
        if len(dtypes) > most:
            raise OperandError(f"it takes at most {most} inputs")
        for position in range(max(needed, len(dtypes))):
            if position >= len(dtypes) or (dtypes[position] is None and not needed <= position < named):
                raise OperandError(f"an input that it needs is left out: number {position}")
        self.check_kinds(dtypes)

    def check_kinds(self, dtypes: Sequence[DType | None]) -> None:
        for dtype in [dtype for dtype in dtypes if dtype is not None]:
            if dtype.names and not self.takes_containers:
                raise OperandError(f"it takes tensors, not a {dtype_name(dtype)}")
            if self.real_only and kind_of(dtype) not in "biuf":
                raise OperandError(f"it takes real numbers, not {dtype_name(dtype)}")

    def output_dtypes(self, *dtypes: Any, **_: Any) -> list[DType]:
        """Also the place to refuse dtypes, which are all known at load."""
        return [dtypes[0]]

    def check_saved(self, graph: OpGraph) -> None:
        """Checks what it trusts the loaders and passes to get right, and a saved file can only claim."""

    def constant_shape(self, position: int, graph: OpGraph) -> Shape:
        require(self.inputs[position] in graph.constants, f"its operand {position} must be a constant")
        return graph.constants[self.inputs[position]].shape

    def runs_on(self, dtypes: Sequence[DType | None]) -> bool:
        return self.has_kernel(*dtypes) or self.computes or self.__class__.evaluate is not Operator.evaluate

    def output_shapes(self, *inputs: Any, **_: Any) -> list[Shape]:
        return [inputs[0].shape]

    def output_lods(self, shapes: list[Shape], *inputs: Any, **_: Any) -> list[Lod]:
        """By default each output takes the first LoD that fits its rows."""
        sources = [value for value in inputs if value and value.lod]
        if not sources or not self.keeps_rows(*inputs):
            return [()] * len(shapes)
        return [next((v.lod for v in sources if shape and v.shape[0] == shape[0]), ()) for shape in shapes]

    def keeps_rows(self, *inputs: Any, **_: Any) -> bool:
        """Whether a row of the result stands for the same row of the input."""
        return True

    def axis_flow(self, *arguments: Any, **_: Any) -> Flow | None:
        """axis_flow(outs, *inputs) says along which axes positions stay apart. None stands for not known."""
        return None

    def shape_for(self, *arrays: Array | None) -> Shape:
        return self.output_shapes(*[None if array is None else Value.of(array) for array in arrays])[0]

    # Running on C kernels

    def has_kernel(self, *dtypes: Any, **_: Any) -> bool:
        """Whether `emit` serves these dtypes."""
        emits = self.__class__.emit is not Operator.emit
        return emits and all(dtype is None or dtype in self.kernel_dtypes for dtype in dtypes)

    def emit(self, *arguments: Any, **_: Any) -> list[Value]:
        """emit(steps, outs, *inputs) adds the steps that compute `outs`, and returns the values that hold them."""
        raise NotImplementedError

    @property
    def packs(self) -> bool:
        return self.__class__.pack is not Operator.pack

    def pack(self, steps: Steps, weights: Value) -> dict[Any, Value] | None:
        """The forms in which the kernels read the second operand, if it is packed."""
        return None

    def lazy_forms(self, weights: Value) -> dict[Any, Callable[[Steps], Value]]:
        """How to build each form of packed weights, if the input's size decides which one the kernels read."""
        return {}

    def flops(self, *arguments: Any, **_: Any) -> int:
        """flops(outs, *inputs) counts the multiplications and additions of the plain algorithm, for profiles."""
        return 0

    def describe_bad_index(self, index: int, limit: int) -> str:
        """What it means that one of its kernels has refused a number."""
        return f"index {index} is out of range for an axis of size {limit}"

    def apply(self, steps: Steps, *inputs: Value | None) -> Value:
        """Emits this operator as a part of another one."""
        outs = self.infer_shape(inputs)
        return steps.new(outs[0]) if outs[0].size == 0 else self.emit(steps, outs, *inputs)[0]

    # Running on NumPy

    @property
    def computes(self) -> bool:
        return self.__class__.compute is not Operator.compute

    def compute(self, *arrays: Any, **_: Any) -> list[Array]:
        """The result by NumPy: for constants, for shape arithmetic, and where there is no kernel."""
        raise NotImplementedError

    def evaluate(self, host: Host, arrays: Sequence[Any]) -> list[Array]:
        return self.compute(*arrays)

    def fold(self, outs: list[Value], *inputs: Any, **_: Any) -> list[Array]:
        """The outputs' elements while planning, from known inputs. They may be traced."""
        traced = [index for index, value in enumerate(inputs) if value and value.has_traced_elements]
        if not traced or (self.moves_elements and self._moves_all(traced)):
            return self.compute(*[value and value.elements for value in inputs])
        results = lift(self._compute_lists, outs, *[value and value.as_array() for value in inputs])
        folded = [np.empty(out.shape, object) for out in outs]
        for output, elements in enumerate(folded):
            for index in range(elements.size):
                elements.reshape(-1)[index] = lift(_element, results, output, index)
        return folded

    def _moves_all(self, operands: list[int]) -> bool:
        return operands == [0]

    def _compute_lists(self, outs: list[Value], *arrays: Array | None) -> list[list[Any]]:
        with np.errstate(all="ignore"):
            results = zip(outs, self.compute(*arrays), strict=False)
            return [np.asarray(result, out.dtype).ravel().tolist() for out, result in results]


def require(condition: object, fault: str) -> None:
    if not condition:
        raise OperandError(fault)


def only_element(operand: Array | None, role: str) -> Any:
    if not isinstance(operand, np.ndarray) or operand.size != 1:
        raise OperandError(f"{role} must be a single number")
    return operand.item()


def all_operators(graph: OpGraph) -> Iterator[tuple[Operator, OpGraph]]:
    """Also those of subgraphs, each with the graph that it is in."""
    for op in graph.nodes:
        yield op, graph
        for inner in op.subgraphs:
            yield from all_operators(inner)


def _element(results: list[list[Any]], output: int, index: int) -> Any:
    return results[output][index]
