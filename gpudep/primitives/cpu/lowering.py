"""IR for the operations on eight lanes that LLVM would do one lane at a time without AVX-512.

Every form of an operation gives the same bits. numba keys its cache by the processor's features.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from gpudep.primitives.cpu.simd import _DOUBLES, _INT32, LANES, _call, _shuffle

_LONGS = ir.VectorType(ir.IntType(64), LANES)


def _features(context: Any) -> set[str]:
    """The processor's extensions, and "x86" if it is of that family."""
    triple, _, features = context.codegen().magic_tuple()
    return {name[1:] for name in features.split(",") if name[:1] == "+"} | {triple[:3]}


def _converts_by_lane(context: Any) -> bool:
    return _features(context) & {"x86", "avx512dq"} == {"x86"}


def _bits(number: float) -> Any:
    return _LONGS(int(np.float64(number).view(np.int64)))


def to_floats(context: Any, builder: Any, a: Any) -> Any:
    if not _converts_by_lane(context):
        return builder.sitofp(a, _DOUBLES)
    # Each half becomes the low bits of a large float. Only the last addition rounds.
    low = builder.or_(builder.and_(a, _LONGS(2**32 - 1)), _bits(2.0**52))
    high = builder.xor(builder.lshr(a, _LONGS(32)), _bits(2.0**84 + 2.0**63))
    high = builder.fsub(builder.bitcast(high, _DOUBLES), _DOUBLES(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(high, builder.bitcast(low, _DOUBLES))


def from_floats(context: Any, builder: Any, a: Any) -> Any:
    """Of whole numbers."""
    if not _converts_by_lane(context):
        return builder.fptosi(a, _LONGS)
    high = builder.fadd(a, _DOUBLES(1.5 * 2**84))  # rounds to a multiple of 2³²
    low = builder.fsub(a, builder.fsub(high, _DOUBLES(1.5 * 2**84)))
    low = builder.bitcast(builder.fadd(low, _DOUBLES(1.5 * 2**52)), _LONGS)
    high = builder.shl(builder.bitcast(high, _LONGS), _LONGS(32))
    return builder.add(high, builder.sub(low, _bits(1.5 * 2**52)))


def _pick_by_halves(builder: Any, table: Any, lanes: Any) -> Any:
    """AVX2 permutes four float64 as eight float32, so each half of the table is tried."""
    floats, places = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT32, LANES)
    low, high, picked = [0, 1, 2, 3], [4, 5, 6, 7], []
    halves = [builder.bitcast(_shuffle(builder, table, table, h), floats) for h in (low, high)]
    for half in (low, high):
        twice = builder.trunc(_shuffle(builder, lanes, lanes, sorted(2 * half)), places)
        at = builder.add(builder.add(twice, twice), places([0, 1] * 4))
        first, second = (_call(builder, "llvm.x86.avx2.permps", floats, [h, at]) for h in halves)
        chosen = builder.select(builder.icmp_signed(">", twice, places(3)), second, first)
        picked.append(builder.bitcast(chosen, ir.VectorType(ir.DoubleType(), 4)))
    return _shuffle(builder, picked[0], picked[1], low + high)


def pick(context: Any, builder: Any, table: Any, lanes: Any) -> Any:
    """The lanes of a float64 vector that `lanes` names."""
    if _features(context) & {"avx2", "avx512f"} == {"avx2"}:
        return _pick_by_halves(builder, table, lanes)
    picked = _DOUBLES(None)
    for lane in map(_INT32, range(LANES)):  # LLVM finds AVX-512's one instruction
        entry = builder.extract_element(table, builder.extract_element(lanes, lane))
        picked = builder.insert_element(picked, entry, lane)
    return picked
