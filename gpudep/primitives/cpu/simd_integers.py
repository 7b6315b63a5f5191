"""Vectors of integers for numba loops: eight int64, or sixteen int32.

As in `simd`, the IR is generic, offsets count elements, and nothing is bounds-checked. An operator
takes a vector on its left, and a vector or an integer on its right.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from gpudep.primitives.cpu.simd import (
    _DOUBLES,
    _INT32,
    LANES,
    _address,
    _broadcast,
    _data,
    _shuffle,
    vector,
)

_INT64 = ir.IntType(64)


class _Integers(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(name=f"gpudep.int{bits}x{512 // bits}")

    @property
    def stored(self) -> Any:
        return ir.VectorType(ir.IntType(self.bits), 512 // self.bits)


register_model(_Integers)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.stored))
_long = _Integers(64)
_short = _Integers(32)


def _zipped(builder: Any, a: Any, b: Any) -> list[Any]:
    count = a.type.count
    lanes = [lane + count * second for lane in range(count) for second in (0, 1)]
    return [_shuffle(builder, a, b, part) for part in (lanes[:count], lanes[count:])]


def _store_all(builder: Any, vectors: list[Any], address: Any) -> None:
    target = builder.bitcast(address, vectors[0].type.as_pointer())
    for position, lanes in enumerate(vectors):
        builder.store(lanes, builder.gep(target, [_INT32(position)]), align=4)


def _load(context: Any, array: Any, offset: Any) -> Any:
    """Eight uint16 become eight int64."""
    kind = _short if array.dtype == types.int32 else _long
    stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), kind.stored.count)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, stored)
        return builder.zext(builder.load(address, align=2), kind.stored)

    return kind(array, types.intp), codegen


def _load_halves(context: Any, array: Any, first: Any, second: Any) -> Any:
    """Eight int32 from each of two offsets."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = ir.VectorType(_INT32, LANES)
        places = (_address(context, builder, signature, (args[0], at), half) for at in args[1:])
        low, high = (builder.load(place, align=4) for place in places)
        return _shuffle(builder, low, high, list(range(2 * LANES)))

    return _short(array, types.intp, types.intp), codegen


def _store(context: Any, array: Any, offset: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _store_all(builder, [args[2]], _address(context, builder, signature, args))

    return types.void(array, types.intp, value), codegen


def _store_pairs(context: Any, array: Any, offset: Any, low: Any, high: Any) -> Any:
    """Sixteen int64, from their halves."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pairs = _zipped(builder, args[2], args[3])
        _store_all(builder, pairs, _address(context, builder, signature, args))

    return types.void(array, types.intp, _short, _short), codegen


def _gather(context: Any, array: Any, offset: Any, index: Any, order: Any, position: Any) -> Any:
    """Eight int64, `array[offset + index[order[position + lane]]]`. No index is negative."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, places, steps = (_data(context, builder, signature, args, k) for k in (0, 2, 3))
        values = builder.gep(values, [args[1]])
        steps = builder.gep(steps, [args[4]])
        lanes = _long.stored(None)
        for lane in map(_INT32, range(LANES)):
            at = lane
            for table in (steps, places, values):
                at = builder.zext(builder.load(builder.gep(table, [at])), _INT64)
            lanes = builder.insert_element(lanes, at, lane)
        return lanes

    return _long(array, types.intp, index, order, types.intp), codegen


def _transpose(context: Any, array: Any, column: Any, starts: Any, out: Any, offset: Any) -> Any:
    """`out[offset + 8 c + r] = array[starts[r] + column + c]`, for 8 rows of sixteen int32."""
    stored = _short.stored

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values, firsts, target = (_data(context, builder, signature, args, k) for k in (0, 2, 3))
        corner = builder.gep(values, [args[1]])
        rows = []
        for r in map(_INT32, range(LANES)):
            row = builder.gep(corner, [builder.load(builder.gep(firsts, [r]))])
            rows.append(builder.load(builder.bitcast(row, stored.as_pointer()), align=4))
        for _ in range(3):
            rows = [half for r in range(4) for half in _zipped(builder, rows[r], rows[r + 4])]
        _store_all(builder, rows, builder.gep(target, [args[4]]))

    return types.void(array, types.intp, starts, out, types.intp), codegen


def _rough_products(context: Any, a: Any, b: Any, scale: Any, shift: Any) -> Any:
    """`a * b * scale + shift` in float32, cut toward 0 to int32."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), 2 * LANES)
        product = builder.fmul(*(builder.sitofp(value, floats) for value in args[:2]))
        scale, shift = (_broadcast(builder, value, floats.count) for value in args[2:])
        scaled = builder.fmul(product, scale, flags=("contract",))
        return builder.fptosi(builder.fadd(scaled, shift, flags=("contract",)), _short.stored)

    return _short(_short, _short, types.float32, types.float32), codegen


def _converts_by_lane(context: Any) -> bool:
    """Whether the processor is an x86 without AVX-512. numba keys its cache by its features."""
    triple, _, features = context.codegen().magic_tuple()
    return triple.startswith("x86") and "+avx512dq" not in features


def _to_floats(context: Any, builder: Any, a: Any) -> Any:
    if not _converts_by_lane(context):
        return builder.sitofp(a, _DOUBLES)

    def bits(number: float) -> Any:
        return _long.stored(int(np.float64(number).view(np.int64)))

    # Each half becomes the low bits of a large float. Only the last addition rounds.
    low = builder.or_(builder.and_(a, _long.stored(2**32 - 1)), bits(2.0**52))
    high = builder.xor(builder.lshr(a, _long.stored(32)), bits(2.0**84 + 2.0**63))
    high = builder.fsub(builder.bitcast(high, _DOUBLES), _DOUBLES(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(high, builder.bitcast(low, _DOUBLES))


def _conversion(given: Any, result: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(context, builder, args[0])

    return intrinsic(lambda context, value: (result(given), codegen))


load: Any = intrinsic(_load)
load_halves: Any = intrinsic(_load_halves)
store: Any = intrinsic(_store)
store_pairs: Any = intrinsic(_store_pairs)
gather: Any = intrinsic(_gather)
transpose: Any = intrinsic(_transpose)
rough_products: Any = intrinsic(_rough_products)
to_floats = _conversion(_long, vector, _to_floats)
bits_of = _conversion(vector, _long, lambda _, builder, a: builder.bitcast(a, _long.stored))


def _define(operation: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, keywords: Any) -> Any:
            if len(args) != 2 or not isinstance(args[0], _Integers):
                return None
            kind, other = args
            return kind(kind, kind if other == kind else types.int64)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if right.type != left.type:
            right = _broadcast(builder, builder.trunc(right, left.type.element), left.type.count)
        return emit(builder, left, right)

    infer_global(operation)(Template)
    for right in (_Integers, types.Integer):
        lower_builtin(operation, _Integers, right)(codegen)


def _small_product(builder: Any, a: Any, b: Any) -> Any:
    """Of numbers from 0 to 2³², which is one quick instruction."""
    low = ir.VectorType(_INT32, a.type.count)
    return builder.mul(*(builder.zext(builder.trunc(value, low), a.type) for value in (a, b)))


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, _small_product)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.rshift, ir.IRBuilder.ashr)
