"""Eight-lane float64 vectors for numba loops that LLVM cannot vectorise by itself.

A *lane* is one of a vector's numbers.

The IR is generic: LLVM splits the vectors into whatever registers the processor has. Offsets
count elements from the start of a C-contiguous array, and nothing is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gpudep.primitives.cpu.compiler import INLINED

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)


def aligned_zeros(*shape: int) -> Any:
    """float64 zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    padded = np.zeros(size + LANES)
    skip = -padded.ctypes.data // 8 % LANES
    return padded[skip : skip + size].reshape(shape)


def padded(array: Any, multiple: int, dtype: Any) -> Any:
    """With zeros that round its last axis up. `np.pad` costs a small test a tenth of its time."""
    *leading, length = array.shape
    out = np.zeros((*leading, length + -length % multiple), dtype=dtype)
    out[..., :length] = array
    return out


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="gpudep.float64x8")


vector = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _data(context: Any, builder: Any, signature: Any, args: Any, position: int) -> Any:
    return context.make_array(signature.args[position])(context, builder, args[position]).data


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any = _DOUBLES) -> Any:
    data = _data(context, builder, signature, args, 0)
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(lanes))


def _broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT32(0))
    return _shuffle(builder, first, first, [0] * count)


def _lanewise(count: int, emit: Callable[..., Any], result: Any = vector) -> Any:
    """An intrinsic of one or two vectors."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)

    if count == 1:
        return intrinsic(lambda context, a: (result(vector), codegen))
    return intrinsic(lambda context, a, b: (result(vector, vector), codegen))


def _load(context: Any, array: Any, offset: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return vector(array, types.intp), codegen


def _store(context: Any, array: Any, offset: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.void(array, types.intp, vector), codegen


def _gather(context: Any, array: Any, offset: Any, index: Any, position: Any) -> Any:
    """`array[offset + index[position + lane]]` by plain loads, which beat a gather instruction."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, places = (
            builder.gep(_data(context, builder, signature, args, k), [args[k + 1]]) for k in (0, 2)
        )
        lanes = _DOUBLES(None)
        for lane in map(_INT32, range(LANES)):
            place = builder.zext(builder.load(builder.gep(places, [lane])), ir.IntType(64))
            lanes = builder.insert_element(lanes, builder.load(builder.gep(values, [place])), lane)
        return lanes

    return vector(array, types.intp, index, types.intp), codegen


def _splat(context: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[0], LANES)

    return vector(types.float64), codegen


def _masked(context: Any, value: Any, bits: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low_byte = builder.trunc(args[1], ir.IntType(LANES))
        lanes = builder.bitcast(low_byte, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(lanes, args[0], _DOUBLES(None))

    return vector(vector, types.int64), codegen


def _prefetch(context: Any, array: Any, offset: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        hints = [_INT32(0), _INT32(3), _INT32(1)]  # for reading, into every cache, as data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *hints])

    return types.void(array, types.intp), codegen


def _running_sum(builder: Any, value: Any) -> Any:
    # Shifting zeros in would become vexpandpd, which on AMD waits for its destination register.
    for step in (1, 2, 4):
        below = _shuffle(builder, value, value, [(i | (step - 1)) & ~step for i in range(LANES)])
        upper = ir.Constant(_DOUBLES, [float(i & step > 0) for i in range(LANES)])
        value = _call(builder, "llvm.fmuladd.v8f64", _DOUBLES, [below, upper, value])
    return value


def _lane_sum(builder: Any, value: Any) -> Any:
    for step in (4, 2, 1):
        value = builder.fadd(value, _shuffle(builder, value, value, [i ^ step for i in range(8)]))
    return builder.extract_element(value, _INT32(0))


def _power_of_two(builder: Any, exponent: Any) -> Any:
    # Adding 2⁵² puts a whole number in the lowest bits, from where it moves into the exponent.
    integers = ir.VectorType(ir.IntType(64), LANES)
    low_bits = builder.bitcast(builder.fadd(exponent, _DOUBLES([2.0**52 + 1023] * LANES)), integers)
    return builder.bitcast(builder.shl(low_bits, integers([52] * LANES)), _DOUBLES)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
gather: Any = intrinsic(_gather)
splat: Any = intrinsic(_splat)
masked: Any = intrinsic(_masked)  # lane i is 0 unless bit i is set
prefetch: Any = intrinsic(_prefetch)
absolute = _lanewise(1, lambda builder, a: _call(builder, "llvm.fabs.v8f64", _DOUBLES, [a]))
square_root = _lanewise(1, lambda builder, a: _call(builder, "llvm.sqrt.v8f64", _DOUBLES, [a]))
maximum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
differs = _lanewise(  # 1.0 or 0.0
    2, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered("!=", a, b), _DOUBLES)
)
minimum = _lanewise(2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
rounded = _lanewise(1, lambda builder, a: _call(builder, "llvm.rint.v8f64", _DOUBLES, [a]))
power_of_two = _lanewise(1, _power_of_two)  # of whole numbers from -1022 to 1023
running_sum = _lanewise(1, _running_sum)
last_lane = _lanewise(1, lambda builder, a: _shuffle(builder, a, a, [LANES - 1] * LANES))
zip_low = _lanewise(2, lambda builder, a, b: _shuffle(builder, a, b, [0, 8, 1, 9, 2, 10, 3, 11]))
zip_high = _lanewise(2, lambda builder, a, b: _shuffle(builder, a, b, [4, 12, 5, 13, 6, 14, 7, 15]))
lane_sum = _lanewise(1, _lane_sum, types.float64)
greater_bits = _lanewise(2, _greater, types.uint8)  # lane i in bit i


def _define(operation: Any, instruction: str) -> None:
    emit = _lanewise(
        2, lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
    )

    def implementation(a: Any, b: Any) -> Any:
        return (lambda a, b: emit(a, b)) if a == vector and b == vector else None

    implementation.__annotations__ = {}  # numba compares this signature with the lambda's
    overload(operation, jit_options=INLINED)(implementation)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
