#include "common.cuh"

// One level of a merge sort, a thread to each item. Runs of `run` items are sorted by rank, and
// `sums` holds the running sums of their heights. An item finds its place in the neighbouring run
// by bisection, which also tells a later item what the earlier run adds to its total.
KERNEL merge_level(const int* ranks, const int* items, const double* sums, const double* heights,
                   i64 count, i64 n, i64 run, int* merged_ranks, int* merged_items,
                   double* merged_sums, double* totals) {
    i64 slot = global_thread();
    if (slot >= count * n) return;
    i64 row = slot / n * n;
    int place = slot - row, rank = ranks[slot], item = items ? items[slot] : place;
    bool later = place & run;
    int own = place & -run, other = own ^ run, length = max(min(run, n - other), (i64)0);
    int below = partition_point(0, length, [&](i64 i) { return ranks[row + other + i] < rank + later; });
    double smaller = below ? sums[row + other + below - 1] : 0;
    if (later && rank >= 0) totals[row + item] += smaller + heights[rank] * (length - below);
    i64 target = row + min(own, other) + place - own + below;
    merged_ranks[target] = rank;
    merged_items[target] = item;
    merged_sums[target] = sums[slot] + smaller;
}
