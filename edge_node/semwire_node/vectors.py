"""Vectors of eight float32 for kernels, which LLVM maps onto whatever registers the processor has.

Loops over a few dozen values are too short for the compiler's own vectorising: setting one up costs more than running
it. Vectors take `+`, `-`, `*` and `/`. Indices count through a contiguous array as if it were flat, and are unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

type Vector = Any
"""Only Numba knows this type."""

LANES = 8
_INT = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(_INT, LANES)
# A product and a sum may be fused. Sums are never reordered.
_FLAGS = ("contract", "nnan", "ninf", "nsz")
# Lower exponents would give subnormal products, on which processors crawl.
_LOWEST_EXPONENT = -40.0
_LOG2_E = 1.4426950408889634
# 2 ** x from -0.5 to 0.5 within 1e-7, the highest power first.
_POWER_OF_TWO = (1.535336188e-4, 1.339887440e-3, 9.618437357e-3, 5.550332471e-2, 2.402264791e-1, 6.931472028e-1, 1.0)
# Adding this to a float32 rounds it to a whole number, which the low bits then hold.
_ROUNDER = 1.5 * 2**23


class _Vector(types.Type):
    pass


_VECTOR = _Vector("floats")
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def operation(result: Any, build: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    """What an intrinsic returns. `build` gets LLVM's builder and the arguments, with each array as its data."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        value = build(builder, *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*kinds), generate


def pointer(builder: Any, data: Any, index: Any, vector: Any = _FLOATS) -> Any:
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def in_all_lanes(builder: Any, value: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)(None))


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other, flags=_FLAGS), one, other)


def _picked(builder: Any, one: Any, other: Any, *lanes: int) -> Any:
    return builder.shuffle_vector(one, other, _INTS(list(lanes)))


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(context: Any, one: Any, other: Any) -> Any:
        return operation(_VECTOR, lambda b, p, q: getattr(b, instruction)(p, q, flags=_FLAGS), one, other)

    def choose(one, other):  # type: ignore[no-untyped-def]  # Numba wants the same signature on both
        return (lambda one, other: apply(one, other)) if one == other == _VECTOR else None

    overload(symbol)(choose)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def read(context: Any, array: Any, index: Any) -> Any:
    """One value of any type; a boolean as 0 or 1."""
    kind = types.uint8 if array.dtype == types.boolean else array.dtype
    return operation(kind, lambda b, data, at: b.load(b.gep(data, [at])), array, types.intp)


@intrinsic
def write(context: Any, array: Any, index: Any, value: Any) -> Any:
    return operation(types.void, lambda b, data, at, v: b.store(v, b.gep(data, [at])), array, types.intp, array.dtype)


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    return operation(_VECTOR, lambda b, data, at: b.load(pointer(b, data, at), align=4), array, types.intp)


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(builder: Any, data: Any, at: Any, vector: Any) -> None:
        builder.store(vector, pointer(builder, data, at), align=4)

    return operation(types.void, build, array, types.intp, vector)


@intrinsic
def spread(context: Any, value: Any) -> Any:
    return operation(_VECTOR, in_all_lanes, types.float32)


@intrinsic
def from_bits(context: Any, bits: Any) -> Any:
    """1 in the lanes whose bits are set, and 0 in the others."""

    def build(builder: Any, bits: Any) -> Any:
        own = builder.and_(in_all_lanes(builder, bits), _INTS([1 << lane for lane in range(LANES)]))
        return builder.select(builder.icmp_unsigned("!=", own, _INTS(0)), _FLOATS(1.0), _FLOATS(0.0))

    return operation(_VECTOR, build, types.int32)


@intrinsic
def larger(context: Any, one: Any, other: Any) -> Any:
    return operation(_VECTOR, _larger, one, other)


@intrinsic
def if_greater(context: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    def build(builder: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", one, other), then, otherwise)

    return operation(_VECTOR, build, one, other, then, otherwise)


@intrinsic
def magnitude(context: Any, vector: Any) -> Any:
    return operation(_VECTOR, lambda b, v: call(b, f"llvm.fabs.v{LANES}f32", _FLOATS, v), vector)


@intrinsic
def root(context: Any, vector: Any) -> Any:
    return operation(_VECTOR, lambda b, v: call(b, f"llvm.sqrt.v{LANES}f32", _FLOATS, v), vector)


@intrinsic
def exp(context: Any, vector: Any) -> Any:
    """Of values that are not positive."""

    def build(builder: Any, vector: Any) -> Any:
        power = builder.fmul(_larger(builder, vector, _FLOATS(_LOWEST_EXPONENT)), _FLOATS(_LOG2_E))
        rounded = builder.fadd(power, _FLOATS(_ROUNDER))
        rest = builder.fsub(power, builder.fsub(rounded, _FLOATS(_ROUNDER)))
        total = _FLOATS(_POWER_OF_TWO[0])
        for factor in _POWER_OF_TWO[1:]:
            total = builder.fadd(builder.fmul(total, rest, flags=_FLAGS), _FLOATS(factor), flags=_FLAGS)
        exponent = builder.shl(builder.bitcast(rounded, _INTS), _INTS(23))
        return builder.bitcast(builder.add(builder.bitcast(total, _INTS), exponent), _FLOATS)

    return operation(_VECTOR, build, vector)


@intrinsic
def lefts(context: Any, before: Any, vector: Any) -> Any:
    """Each lane's left neighbour, in a row that has `before` to the left of `vector`."""
    return operation(_VECTOR, lambda b, p, q: _picked(b, p, q, *range(LANES - 1, 2 * LANES - 1)), before, vector)


@intrinsic
def rights(context: Any, vector: Any, after: Any) -> Any:
    return operation(_VECTOR, lambda b, p, q: _picked(b, p, q, *range(1, LANES + 1)), vector, after)


@intrinsic
def sums(context: Any, array: Any, index: Any) -> Any:
    """Lane i is the sum over the i-th of the eight vectors that start at `index`."""

    def build(builder: Any, data: Any, at: Any) -> Any:
        vectors = [
            builder.load(pointer(builder, data, builder.add(at, at.type(LANES * n))), align=4) for n in range(LANES)
        ]
        within_halves = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
        across_halves = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)
        for picks in (within_halves, within_halves, across_halves):
            vectors = [
                builder.fadd(*(_picked(builder, one, other, *lanes) for lanes in picks))
                for one, other in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    return operation(_VECTOR, build, array, types.intp)


@intrinsic
def total(context: Any, vector: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_folded(builder, vector, builder.fadd), _INT(0))

    return operation(types.float32, build, vector)


@intrinsic
def largest(context: Any, vector: Any) -> Any:
    def build(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_folded(builder, vector, lambda p, q: _larger(builder, p, q)), _INT(0))

    return operation(types.float32, build, vector)


def _folded(builder: Any, vector: Any, join: Callable[[Any, Any], Any]) -> Any:
    for step in (4, 2, 1):
        vector = join(vector, _picked(builder, vector, vector, *(lane ^ step for lane in range(LANES))))
    return vector


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    return operation(types.uint64, lambda b, value: b.ctpop(value), types.uint64)


@intrinsic
def wide(context: Any, number: Any) -> Any:
    """As int64. Numba's own `int` keeps a type, and makes a float of a signed plus an unsigned number."""
    return operation(types.int64, lambda b, value: value, types.int64)
