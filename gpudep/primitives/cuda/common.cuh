// Types and fixed-order sums for every kernel. Blocks are one-dimensional, in whole warps.
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;

#define KERNEL extern "C" __global__ void
#define ALL_LANES 0xffffffffu
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(type, name)                       \
    extern __shared__ __align__(16) u8 dynamic_shared[]; \
    type* name = (type*)dynamic_shared
#endif

__device__ inline i64 global_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

// The first number from `low` up to `high` that is not `before`, or else `high`.
template <class Test> __device__ inline i64 partition_point(i64 low, i64 high, Test before) {
    while (low < high) {
        i64 middle = low + (high - low) / 2;
        if (before(middle)) low = middle + 1; else high = middle;
    }
    return low;
}

// Of the runs `first` to `last`, which begin at `starts`, the one that holds `item`.
__device__ inline i64 run_of(const i64* starts, i64 first, i64 last, i64 item) {
    return partition_point(first, last, [&](i64 run) { return starts[run + 1] <= item; });
}

// Every lane gets the sum.
template <class T> __device__ inline T warp_sum(T value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// Every lane gets the sum up to and including itself.
template <class T> __device__ inline T warp_scan(T value) {
    for (int step = 1; step < 32; step <<= 1) {
        T below = __shfl_up_sync(ALL_LANES, value, step);
        if ((threadIdx.x & 31) >= step) value += below;
    }
    return value;
}

// Every thread gets the sum over the warps below `warps`, of a value that each warp's last lane holds.
template <class T> __device__ inline T sum_of_warps(T value, int warps) {
    __shared__ T partial[32];
    int lane = threadIdx.x & 31;
    __syncthreads();
    if (lane == 31) partial[threadIdx.x >> 5] = value;
    __syncthreads();
    return warp_sum(lane < warps ? partial[lane] : T(0));
}

// Every thread gets the sum over the block.
template <class T> __device__ inline T block_sum(T value) {
    return sum_of_warps(warp_sum(value), blockDim.x >> 5);
}

// Every thread gets the sum up to and including itself.
template <class T> __device__ inline T block_scan(T value) {
    value = warp_scan(value);
    return value + sum_of_warps(value, threadIdx.x >> 5);
}
