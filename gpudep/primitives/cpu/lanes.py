"""Vectors with a lane for each of 64 resamples: their labels, and float64 sums over them.

As in `simd`, the IR is generic, offsets count elements, and nothing is bounds-checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from gpudep.primitives.cpu.simd import _address, _broadcast, _call

LANES = 64
_BYTES, _DOUBLES = ir.VectorType(ir.IntType(8), LANES), ir.VectorType(ir.DoubleType(), LANES)
_WORDS = ir.VectorType(ir.IntType(16), LANES)
_FUSED = ("contract",)


def _vector_type(name: str, stored: Any) -> Any:
    kind = type(name, (types.Type,), {"__module__": __name__})
    globals()[name] = kind  # numba's cache pickles types by name
    register_model(kind)(lambda manager, own: models.PrimitiveModel(manager, own, stored))
    return kind(name=f"gpudep.{name}")


_tallies, _sums = _vector_type("Tallies", _BYTES), _vector_type("Sums", _DOUBLES)
_climbs = _vector_type("Climbs", _WORDS)


def _matches(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    labels = builder.load(_address(context, builder, signature, args, _BYTES), align=1)
    return builder.icmp_unsigned("==", labels, _broadcast(builder, args[2], LANES))


def _constant(kind: Any, stored: Any) -> Any:
    return intrinsic(lambda context: (kind(), lambda *_: stored(None)))


def _counting(kind: Any, emit: Callable[[Any, Any, Any], Any]) -> Any:
    """`f(table, offset, label, counts)`: one more in each lane whose byte is `label`."""

    def typed(context: Any, table: Any, offset: Any, label: Any, counts: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, _matches(context, builder, signature, args), args[3])

        return kind(table, types.intp, types.uint8, kind), codegen

    return intrinsic(typed)


def _climbed(context: Any, table: Any, offset: Any, foot: Any, top: Any, climbs: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.load(_address(context, builder, signature, args, _WORDS), align=2)
        foot, top = (_broadcast(builder, arg, LANES) for arg in args[2:4])
        above = _call(builder, f"llvm.usub.sat.v{LANES}i16", _WORDS, [words, foot])
        return builder.add(args[4], _call(builder, f"llvm.umin.v{LANES}i16", _WORDS, [above, top]))

    return _climbs(table, types.intp, types.uint16, types.uint16, _climbs), codegen


def _with_tallies(context: Any, counts: Any, tallies: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.uitofp(args[1], _DOUBLES))

    return _sums(_sums, tallies), codegen


def _with_quadratic(context: Any, total: Any, counts: Any, square: Any, linear: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        square, linear = (_broadcast(builder, arg, LANES) for arg in args[2:])
        slope = builder.fadd(builder.fmul(args[1], square, flags=_FUSED), linear, flags=_FUSED)
        return builder.fadd(args[0], builder.fmul(args[1], slope, flags=_FUSED), flags=_FUSED)

    return _sums(_sums, _sums, types.float64, types.float64), codegen


def _store(context: Any, array: Any, offset: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, _DOUBLES), align=8)

    return types.void(array, types.intp, _sums), codegen


no_tallies, no_sums = _constant(_tallies, _BYTES), _constant(_sums, _DOUBLES)
tallied = _counting(_tallies, lambda builder, same, to: builder.sub(to, builder.sext(same, _BYTES)))
counted = _counting(
    _sums, lambda builder, same, to: builder.select(same, builder.fadd(to, _DOUBLES(1.0)), to)
)
no_climbs = _constant(_climbs, _WORDS)
climbed: Any = intrinsic(_climbed)  # climbs + min(max(word - foot, 0), top)
with_tallies: Any = intrinsic(_with_tallies)  # or with climbs
with_quadratic: Any = intrinsic(_with_quadratic)  # total + counts (square counts + linear)
store: Any = intrinsic(_store)
