// Compiles the CUDA source in the file KERNEL_SOURCE, whose entry is KERNEL_NAME, for the host.
// It includes no system header, which would take longer to compile than a kernel does.
extern "C" {
#include "emulator.h"
}

// GCC's sanitizers supply calls at each memory access and each undefined operation. These go to
// checks.c, under names that a real sanitizer in the process does not have.
#define REDIRECT(theirs, ours) asm(".set " #theirs ", emulator_" #ours);
#define REDIRECT_ACCESS(size)                                                                      \
    REDIRECT(__tsan_read##size, read##size) REDIRECT(__tsan_write##size, write##size)
REDIRECT_ACCESS(1)
REDIRECT_ACCESS(2)
REDIRECT_ACCESS(4)
REDIRECT_ACCESS(8)
REDIRECT_ACCESS(16)
REDIRECT_ACCESS(_range)
REDIRECT(__tsan_init, ignore)
REDIRECT(__ubsan_handle_type_mismatch_v1_abort, misaligned)
REDIRECT(__ubsan_handle_add_overflow_abort, overflow)
REDIRECT(__ubsan_handle_sub_overflow_abort, overflow)
REDIRECT(__ubsan_handle_mul_overflow_abort, overflow)
REDIRECT(__ubsan_handle_negate_overflow_abort, overflow)
REDIRECT(__ubsan_handle_divrem_overflow_abort, bad_division)
REDIRECT(__ubsan_handle_shift_out_of_bounds_abort, bad_shift)
REDIRECT(__ubsan_handle_out_of_bounds_abort, bad_index)

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// Nothing else in the library is in .bss, so that section is the block's shared memory.
#define __shared__ static __attribute__((used))

#define EMULATOR_INLINE static inline __attribute__((always_inline))
#define EMULATOR_UNCHECKED static __attribute__((no_sanitize("thread", "undefined")))

namespace emulated {
struct Index {
    unsigned x;
};

template <class To, class From> EMULATOR_INLINE To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

template <class T> EMULATOR_UNCHECKED T shuffle(unsigned mask, T value, unsigned source, int line) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    union {
        unsigned long long bits;
        T value;
    } slot = {};
    slot.value = value;
    slot.bits = emulator_wait(WAIT_SHUFFLE, line, mask, slot.bits, source);
    return slot.value;
}

template <class T> EMULATOR_UNCHECKED T add(T *address, T value) {
    emulator_check_atomic(address, sizeof(T));
    T old = *address;
    *address = old + value;
    return old;
}

template <class T> EMULATOR_UNCHECKED T swap_if(T *address, T expected, T value) {
    emulator_check_atomic(address, sizeof(T));
    T old = *address;
    *address = old == expected ? value : old;
    return old;
}

// Being constant, these reads are not checked.
extern "C" const EmulatedPlace place asm("emulator_place");

EMULATOR_INLINE unsigned lane() {
    return place.thread % 32;
}
} // namespace emulated

#define threadIdx (emulated::Index{emulated::place.thread})
#define blockIdx (emulated::Index{emulated::place.block})
#define blockDim (emulated::Index{emulated::place.block_size})
#define gridDim (emulated::Index{emulated::place.grid_size})

EMULATOR_INLINE void __syncthreads(int line = __builtin_LINE()) {
    emulator_wait(WAIT_BLOCK, line, ~0U, 0, 0);
}

EMULATOR_INLINE void __syncwarp(unsigned mask = ~0U, int line = __builtin_LINE()) {
    emulator_wait(WAIT_WARP, line, mask, 0, 0);
}

// Unary plus widens a narrow integer, as CUDA's overloads do.
template <class T>
EMULATOR_INLINE auto __shfl_sync(unsigned mask, T value, int source, int width = 32,
                                 int line = __builtin_LINE()) {
    return emulated::shuffle(mask, +value, (emulated::lane() & -width) | (source & (width - 1)),
                             line);
}

template <class T>
EMULATOR_INLINE auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32,
                                    int line = __builtin_LINE()) {
    unsigned lane = emulated::lane();
    return emulated::shuffle(mask, +value, lane % width >= delta ? lane - delta : lane, line);
}

template <class T>
EMULATOR_INLINE auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32,
                                      int line = __builtin_LINE()) {
    unsigned lane = emulated::lane();
    return emulated::shuffle(mask, +value, lane % width + delta < width ? lane + delta : lane,
                             line);
}

template <class T>
EMULATOR_INLINE auto __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32,
                                     int line = __builtin_LINE()) {
    unsigned lane = emulated::lane(), source = lane ^ flipped;
    return emulated::shuffle(mask, +value, source / width <= lane / width ? source : lane, line);
}

#define EMULATOR_ATOMIC(T)                                                                         \
    EMULATOR_INLINE T atomicAdd(T *address, T value) {                                             \
        return emulated::add(address, value);                                                      \
    }
EMULATOR_ATOMIC(float)
EMULATOR_ATOMIC(double)
EMULATOR_ATOMIC(int)
EMULATOR_ATOMIC(unsigned)
EMULATOR_ATOMIC(unsigned long long)

template <class T> EMULATOR_INLINE T atomicCAS(T *address, T expected, T value) {
    return emulated::swap_if(address, expected, value);
}

#define EMULATOR_UNARY(To, name, From, function)                                                   \
    EMULATOR_INLINE To name(From x) {                                                              \
        return function(x);                                                                        \
    }
EMULATOR_UNARY(float, __int_as_float, int, emulated::bits_as<float>)
EMULATOR_UNARY(float, __uint_as_float, unsigned, emulated::bits_as<float>)
EMULATOR_UNARY(int, __float_as_int, float, emulated::bits_as<int>)
EMULATOR_UNARY(unsigned, __float_as_uint, float, emulated::bits_as<unsigned>)
EMULATOR_UNARY(double, __longlong_as_double, long long, emulated::bits_as<double>)
EMULATOR_UNARY(long long, __double_as_longlong, double, emulated::bits_as<long long>)
EMULATOR_UNARY(float, widen_half, short, emulator_widen_half)
EMULATOR_UNARY(short, narrow_to_half, float, emulator_narrow_to_half)
EMULATOR_UNARY(short, narrow_to_bfloat, float, emulator_narrow_to_bfloat)
EMULATOR_UNARY(double, erfinv, double, emulator_erfinv)
EMULATOR_UNARY(float, erfinv, float, emulator_erfinv)
EMULATOR_UNARY(float, erfinvf, float, emulator_erfinv)

// Each has C's two names, and C++'s overload for float.
#define EMULATOR_MATHS(name, ...)                                                                  \
    extern "C" double name(__VA_ARGS__(double));                                                   \
    extern "C" float name##f(__VA_ARGS__(float));                                                  \
    float name(__VA_ARGS__(float)) asm(#name "f");
#define EMULATOR_ONE(T) T
#define EMULATOR_TWO(T) T, T
#define EMULATOR_THREE(T) T, T, T
// clang-format off
#define FOR_UNARY_MATHS(X)                                                                         \
    X(fabs) X(sqrt) X(floor) X(ceil) X(trunc) X(rint) X(round) X(exp) X(exp2) X(expm1) X(log)      \
    X(log2) X(log10) X(log1p) X(erf) X(erfc) X(lgamma) X(tan) X(asin) X(acos)                      \
    X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh)
// clang-format on
#define EMULATOR_UNARY_MATHS(name) EMULATOR_MATHS(name, EMULATOR_ONE)
FOR_UNARY_MATHS(EMULATOR_UNARY_MATHS)
// Rounded from float64, these give the bits that the interpreter does for large angles.
extern "C" double sin(double);
extern "C" double cos(double);
EMULATOR_UNARY(float, sinf, float, __builtin_sin)
EMULATOR_UNARY(float, cosf, float, __builtin_cos)
EMULATOR_MATHS(copysign, EMULATOR_TWO)
EMULATOR_MATHS(fmod, EMULATOR_TWO)
EMULATOR_MATHS(fmin, EMULATOR_TWO)
EMULATOR_MATHS(fmax, EMULATOR_TWO)
EMULATOR_MATHS(pow, EMULATOR_TWO)
EMULATOR_MATHS(atan2, EMULATOR_TWO)
EMULATOR_MATHS(fma, EMULATOR_THREE)

#include KERNEL_SOURCE

// The linker's marks.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

namespace emulated {
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;
template <int... I> struct Indices {};

template <class Function> struct Entry;
template <class... P> struct Entry<void(P...)> {
    static_assert(((sizeof(P) <= 8) && ...), "a parameter is larger than 8 bytes");
    static constexpr int count = sizeof...(P);
    static constexpr EmulatedParameter parameters[count + 1] = {{sizeof(P), is_pointer<P>}...};

    template <int... I>
    EMULATOR_UNCHECKED void call(void (*kernel)(P...), const unsigned long long *slots,
                                 Indices<I...>) {
        kernel(*(const P *)(slots + I)...);
    }

    EMULATOR_UNCHECKED void run_thread(const unsigned long long *slots) {
        call(::KERNEL_NAME, slots, Indices<__integer_pack(int(sizeof...(P)))...>{});
    }
};
using Kernel = Entry<decltype(::KERNEL_NAME)>;
} // namespace emulated

extern "C" __attribute__((visibility("default"))) const EmulatedKernel emulated_kernel = {
    emulated::Kernel::run_thread,
    emulated::Kernel::parameters,
    emulated::Kernel::count,
    __ehdr_start,
    __bss_start,
    _end,
};
