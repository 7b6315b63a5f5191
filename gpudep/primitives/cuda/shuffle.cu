#include "common.cuh"
#include "shuffle.cuh"

KERNEL shuffled_positions(const i64* bounds, i64 groups, i64 n, i64 seed0, i64 seed1, i64 first,
                          i64 count, int* out) {
    i64 slot = global_thread();
    if (slot >= count * n) return;
    i64 position = slot % n, group = 0;
    for (i64 above = groups; above - group > 1;) {
        i64 middle = (group + above) / 2;
        if (bounds[middle] <= position) group = middle; else above = middle;
    }
    i64 start = bounds[group];
    Shuffle shuffle(seed0, seed1, first + slot / n, group, bounds[group + 1] - start);
    out[slot] = start + shuffle(position - start);
}
