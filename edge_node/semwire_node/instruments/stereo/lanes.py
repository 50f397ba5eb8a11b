"""Vectors of int16 for kernels, which LLVM maps onto whatever registers the processor has.

A pixel's disparities are too few for the compiler's own vectorising: setting up such a loop costs more than running it.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 32
_VECTOR = ir.VectorType(ir.IntType(16), LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, build: Callable[..., Any], *kinds: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        value = build(builder, *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*kinds), generate


def _at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """From a contiguous int16 array, unchecked."""
    return _operation(_LANES, lambda b, data, at: b.load(_at(b, data, at), align=2), array, types.intp)


@intrinsic
def store(context: Any, array: Any, index: Any, lanes: Any) -> Any:
    return _operation(
        types.void, lambda b, data, at, v: b.store(v, _at(b, data, at), align=2), array, types.intp, lanes
    )


@intrinsic
def spread(context: Any, value: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _operation(_LANES, build, types.int16)


@intrinsic
def add(context: Any, one: Any, other: Any) -> Any:
    return _operation(_LANES, lambda b, p, q: b.add(p, q), one, other)


@intrinsic
def if_less(context: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    return _operation(
        _LANES, lambda b, p, q, r, s: b.select(b.icmp_signed("<", p, q), r, s), one, other, then, otherwise
    )


@intrinsic
def least(context: Any, one: Any, other: Any) -> Any:
    return _operation(_LANES, lambda b, p, q: _call(b, f"llvm.smin.v{LANES}i16", _VECTOR, p, q), one, other)


@intrinsic
def lowest(context: Any, lanes: Any) -> Any:
    """The least lane, of lanes that are not negative."""
    return _operation(
        types.int16, lambda b, v: _call(b, f"llvm.vector.reduce.umin.v{LANES}i16", _VECTOR.element, v), lanes
    )


@intrinsic
def count_bits(context: Any, word: Any) -> Any:
    return _operation(types.uint64, lambda b, value: b.ctpop(value), types.uint64)
