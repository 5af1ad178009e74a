"""An operator that a user has written in Python."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import ModelError, OperandError, printable
from ...graph.dtypes import STRING, Array, DType, dtype_name
from ...graph.fields import Count, Unsaved
from ...graph.shapes import Shape, show
from ...graph.value import Value
from ..base import Host, Operator, require


class Rules(NamedTuple):
    function: Callable[..., Any]
    shapes: Callable[..., Any] | None
    dtypes: Callable[..., Any] | None


REGISTERED: dict[str, Rules] = {}  # by `domain.Type`


class Custom(Operator):
    """Nothing is known about the function, so it is never folded or merged, and all that it returns is checked."""

    deterministic = False
    widens_halves = False

    title: str
    rules: Unsaved[Rules]  # the loading process registers them
    attributes: dict[str, Any]
    arity: Count  # the node's inputs, also those at the end that are left out
    results: Unsaved[Sequence[DType]] = ()

    @property
    def type(self) -> str:
        return self.title

    @property
    def data_dependent(self) -> bool:  # type: ignore[override]
        return self.rules.shapes is None

    def check_operands(self, dtypes: Sequence[DType | None]) -> None:
        """Any of them may be left out."""
        require(len(dtypes) <= self.arity < len(dtypes) + 1024, f"it cannot have {self.arity} operands")
        self.check_kinds(dtypes)

    def output_dtypes(self, *dtypes: DType | None) -> list[DType]:
        if not self.results and self.rules.dtypes:
            self.results = self._ask("dtype rule", self.rules.dtypes, dtypes, _as_dtype, "a dtype")
        elif not self.results:
            if not dtypes or dtypes[0] is None:
                raise self._fault("it has no first input to take its dtype from, so it needs a dtype rule")
            self.results = [dtypes[0]] * len(self.outputs)
        return list(self.results)

    def output_shapes(self, *inputs: Value | None) -> list[Shape]:
        assert self.rules.shapes
        return self._ask(
            "shape rule", self.rules.shapes, [v and v.shape for v in inputs], _as_shape, "a tuple of sizes"
        )

    def evaluate(self, host: Host, arrays: Sequence[Array | None]) -> list[Array]:
        results = self._ask("function", self.rules.function, list(map(_read_only, arrays)), _as_array, "an array")
        shapes = self.shape_cache.signature.output_shapes if self.shape_cache and self.rules.shapes else None
        for position, (result, dtype) in enumerate(zip(results, self.results, strict=True)):
            subject = f"its function returned {dtype_name(result.dtype)} {show(result.shape)} for output {position}"
            if _as_dtype(result.dtype) != dtype:
                raise self._fault(f"{subject}, which must be {dtype_name(dtype)}. Use astype, or give a dtype rule")
            if shapes and result.shape != shapes[position]:
                raise self._fault(f"{subject}, but its shape rule says {show(shapes[position])}")
        return results

    def _ask(
        self, role: str, rule: Callable[..., Any], operands: Sequence[Any], convert: Callable[[Any], Any], wanted: str
    ) -> list[Any]:
        """One converted answer for each output."""
        try:
            answer = rule(*operands, *[None] * (self.arity - len(operands)), **self.attributes)
        except Exception as error:
            raise OperandError(f"its {role} raised {type(error).__name__}: {error}") from error
        count = len(self.outputs)
        if count > 1 and not (isinstance(answer, tuple | list) and len(answer) == count):
            raise self._fault(f"it has {count} outputs, but its {role} returned {_brief(answer)}")
        try:
            return list(map(convert, answer if count > 1 else [answer]))
        except (TypeError, ValueError):
            raise self._fault(f"its {role} must return {wanted} for each output, not {_brief(answer)}") from None

    def _fault(self, cause: str) -> ModelError:
        return ModelError(printable(f"node '{self.name}' ({self.title}): {cause}."))


def _read_only(array: Array | None) -> Array | None:
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


def _as_dtype(given: Any) -> DType:
    if given is None:  # which NumPy takes for float64
        raise TypeError
    dtype: DType = np.dtype(given)
    return STRING if dtype.kind == "U" else dtype


def _as_shape(given: Any) -> Shape:
    shape = tuple(map(operator.index, given))
    if min(shape, default=0) < 0:
        raise ValueError
    return shape


def _as_array(given: Any) -> Array:
    """A copy, since the function may keep what it returns."""
    if not isinstance(given, np.ndarray | np.generic):
        raise TypeError
    return np.array(given, order="C")


def _brief(answer: Any) -> str:
    if isinstance(answer, np.ndarray):
        return f"an array of shape {show(answer.shape)}"
    if isinstance(answer, tuple | list) and any(isinstance(item, np.ndarray) for item in answer):
        return f"a {type(answer).__name__} of {len(answer)}"
    return f"{answer!r:.80}"
