// Runs a CUDA kernel on the host. Each thread of a block is a fiber that runs until it reaches a
// barrier or a warp operation, so the order is fixed and a missing barrier shows every time.
// Warp operations must be reached by all live lanes of the warp.
#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

using std::isfinite;
using std::isnan;

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define DYNAMIC_SHARED(type, name) type* name = (type*)emulator::shared.data()

struct Index { unsigned x = 0, y = 0, z = 0; };
static Index threadIdx, blockIdx, blockDim, gridDim;
struct double2 { double x, y; };
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; };

namespace emulator {
enum State { ready, at_warp, at_block, finished };
struct Fiber { ucontext_t start; void* jump[5]; bool started; State state; int turn; };
constexpr size_t stack_bytes = 1 << 16;
static Fiber fibers[1024];
static char stacks[1024][stack_bytes];
static void* scheduler[5];
static std::vector<unsigned char> shared;
static unsigned long long slots[2][1024];
static std::function<void()> kernel;

// The builtin jumps make no system call, unlike swapcontext.
__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void wait(State state) {
    Fiber& self = fibers[threadIdx.x];
    self.state = state;
    if (!__builtin_setjmp(self.jump)) jump(scheduler);
}

static void enter() {
    for (;;) { kernel(); wait(finished); }
}

__attribute__((noinline)) static void resume(unsigned thread) {
    Fiber& fiber = fibers[threadIdx.x = thread];
    if (__builtin_setjmp(scheduler)) return;
    if (fiber.started) jump(fiber.jump);
    fiber.started = true;
    getcontext(&fiber.start);
    fiber.start.uc_stack.ss_sp = stacks[thread];
    fiber.start.uc_stack.ss_size = stack_bytes;
    makecontext(&fiber.start, enter, 0);
    setcontext(&fiber.start);
}

static bool run_block() {
    for (unsigned t = 0; t < blockDim.x; ++t) fibers[t].state = ready, fibers[t].turn = 0;
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (unsigned first = 0; first < blockDim.x; first += 32)
            for (bool again = true; again;) {
                int in_state[4] = {};
                for (unsigned t = first; t < first + 32; ++t) {
                    if (fibers[t].state != finished) resume(t);
                    ++in_state[fibers[t].state];
                }
                if (in_state[at_warp] && in_state[at_block]) return false;
                again = in_state[at_warp];
                waiting |= in_state[at_block] > 0;
            }
    }
    return true;
}

// Every lane posts a value, and gets the warp's 32 slots.
template <class T> const unsigned long long* post(T value) {
    unsigned long long* board = slots[fibers[threadIdx.x].turn ^= 1];
    board[threadIdx.x] = 0;
    memcpy(board + threadIdx.x, &value, sizeof value);
    wait(at_warp);
    return board + (threadIdx.x & ~31u);
}

template <class T> T from_lane(T value, int lane) {
    const unsigned long long* board = post(value);
    if (lane >= 0 && lane < 32) memcpy(&value, board + lane, sizeof value);
    return value;
}

template <class... A, size_t... I>
void call(void (*f)(A...), void** args, std::index_sequence<I...>) { f(*(A*)args[I]...); }

// Returns 0, or 1 for a divergent warp, or 2 for a write past dynamic shared memory.
template <class... A> int launch(void (*f)(A...), const unsigned* shape, void** args) {
    kernel = [=] { call(f, args, std::index_sequence_for<A...>()); };
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], 1, 1};
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
                shared.assign(shape[4] + 256, 0xFF);  // NaN, or -1, if read before it is written
                if (!run_block()) return 1;
                for (size_t i = shape[4]; i < shared.size(); ++i) if (shared[i] != 0xFF) return 2;
            }
    return 0;
}
}  // namespace emulator

inline int lane_id() { return threadIdx.x & 31; }
inline void __syncthreads() { emulator::wait(emulator::at_block); }
inline void __syncwarp(unsigned = ~0u) { emulator::wait(emulator::at_warp); }
inline void __threadfence() {}
template <class T> T __shfl_sync(unsigned, T v, int lane) { return emulator::from_lane(v, lane & 31); }
template <class T> T __shfl_up_sync(unsigned, T v, int by) { return emulator::from_lane(v, lane_id() - by); }
template <class T> T __shfl_down_sync(unsigned, T v, int by) { return emulator::from_lane(v, lane_id() + by); }
template <class T> T __shfl_xor_sync(unsigned, T v, int by) { return emulator::from_lane(v, lane_id() ^ by); }
inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* board = emulator::post(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(board[lane]) << lane;
    return bits;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return b > a ? b : a; }
template <class T> T atomicAdd(T* at, std::type_identity_t<T> v) { return std::exchange(*at, *at + v); }
template <class T> T atomicMin(T* at, std::type_identity_t<T> v) { return std::exchange(*at, min(*at, v)); }
template <class T> T atomicMax(T* at, std::type_identity_t<T> v) { return std::exchange(*at, max(*at, v)); }
template <class T> T atomicOr(T* at, std::type_identity_t<T> v) { return std::exchange(*at, *at | v); }
template <class T> T atomicCAS(T* at, std::type_identity_t<T> expected, std::type_identity_t<T> v) { return std::exchange(*at, *at == expected ? v : *at); }
template <class T> void __stcs(T* at, T v) { *at = v; }
template <class T> T __ldg(const T* at) { return *at; }
template <class T> T __ldcs(const T* at) { return *at; }
template <class T> T __ldcg(const T* at) { return *at; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned v) { return std::popcount(v); }
inline int __clz(unsigned v) { return std::countl_zero(v); }
inline int __ffs(unsigned v) { return v ? std::countr_zero(v) + 1 : 0; }
inline long long __double2ll_rn(double v) { return llrint(v); }
inline long long __double_as_longlong(double v) { return std::bit_cast<long long>(v); }
inline double __longlong_as_double(long long v) { return std::bit_cast<double>(v); }
inline unsigned __float_as_uint(float v) { return std::bit_cast<unsigned>(v); }
inline float __uint_as_float(unsigned v) { return std::bit_cast<float>(v); }
inline double rsqrt(double v) { return 1 / sqrt(v); }
