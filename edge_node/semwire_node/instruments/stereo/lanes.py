"""Vectors of int16 for the matcher's kernels, as `vectors.py` has them of float32."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from semwire_node.vectors import call, in_all_lanes, operation, pointer

LANES = 32
_VECTOR = ir.VectorType(ir.IntType(16), LANES)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    """From a contiguous int16 array, unchecked."""
    return operation(_LANES, lambda b, data, at: b.load(pointer(b, data, at, _VECTOR), align=2), array, types.intp)


@intrinsic
def store(context: Any, array: Any, index: Any, lanes: Any) -> Any:
    return operation(
        types.void, lambda b, data, at, v: b.store(v, pointer(b, data, at, _VECTOR), align=2), array, types.intp, lanes
    )


@intrinsic
def spread(context: Any, value: Any) -> Any:
    return operation(_LANES, lambda b, v: in_all_lanes(b, v, LANES), types.int16)


@intrinsic
def add(context: Any, one: Any, other: Any) -> Any:
    return operation(_LANES, lambda b, p, q: b.add(p, q), one, other)


@intrinsic
def if_less(context: Any, one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    return operation(
        _LANES, lambda b, p, q, r, s: b.select(b.icmp_signed("<", p, q), r, s), one, other, then, otherwise
    )


@intrinsic
def least(context: Any, one: Any, other: Any) -> Any:
    return operation(_LANES, lambda b, p, q: call(b, f"llvm.smin.v{LANES}i16", _VECTOR, p, q), one, other)


@intrinsic
def lowest(context: Any, lanes: Any) -> Any:
    """The least lane, of lanes that are not negative."""
    return operation(
        types.int16, lambda b, v: call(b, f"llvm.vector.reduce.umin.v{LANES}i16", _VECTOR.element, v), lanes
    )
