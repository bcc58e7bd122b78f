// One graph twice over: compiled, with tensors on the stand-in's devices, and interpreted, with
// equal tensors on the CPU. The elements are small whole numbers, so sums are exact in any order
// and the two must agree exactly.
#pragma once

#include "isolation.h"

#include "base/arena.h"

#define GPU_0 TENON_CUDA(0)
#define GPU_1 TENON_CUDA(1)

// Graph text in which these constants are defined. `%along_0` is the list [0].
#define GRAPH(inputs, body)                                                                        \
    "graph(" inputs "):\n"                                                                         \
    "%0 : int = prim::Constant[value=0]()\n"                                                       \
    "%1 : int = prim::Constant[value=1]()\n"                                                       \
    "%2 : int = prim::Constant[value=2]()\n"                                                       \
    "%along_0 : int[] = prim::Constant[value=[0]]()\n"                                             \
    "%along_1 : int[] = prim::Constant[value=[1]]()\n"                                             \
    "%true : bool = prim::Constant[value=1]()\n"                                                   \
    "%none : NoneType = prim::Constant()\n" body

#define MULTIPLY_ADD                                                                               \
    GRAPH("%x, %y", "%p = aten::mul(%x, %y)\n"                                                     \
                    "%z = aten::add(%p, %x)\n"                                                     \
                    "return (%z)")

typedef struct Twins {
    Run tested;
    Run reference;
} Twins;

// The tested one is strict.
Twins twins_open(const char *graph);
Twins twins_open_with(const char *graph, tenon_option option, int64_t value);
void twins_close(Twins t);

// Each sets an input of both to a new, row-major tensor.
void bind_tensor(Twins t, size_t input, tenon_device device, tenon_dtype dtype, int rank,
                 const int64_t *sizes);
void bind_floats(Twins t, size_t input, tenon_device device, int rank, const int64_t *sizes);
void bind_indices(Twins t, size_t input, tenon_device device, int64_t limit, int rank,
                  const int64_t *sizes);
// Sets the tested input to a copy of the reference's, `skew` elements past an aligned address.
void copy_argument(Twins t, size_t input, tenon_device device, int skew);

// Runs the tested twin and waits for it, runs the reference, and compares their results and
// arguments. Returns how many kernels the former launched.
int64_t assert_twins_agree(Twins t);
// The same without running the tested twin, and to within a tolerance.
void assert_reference_agrees(Twins t, double tolerance);
// The tested twin's result.
const tenon_value *result_of(Twins t, size_t output);
// The tested twin runs, and its explanation has this text.
void assert_explains(Twins t, const char *part);

// A tensor on a device that `value` owns, `skew` elements into its allocation.
void set_on_device(tenon_value *value, tenon_device device, tenon_dtype dtype, int rank,
                   const int64_t *sizes, const int64_t *strides, int skew);
// A copy of a tensor's memory as it is now, from its first element to its last.
void *read_memory(Arena *arena, const tenon_value *tensor);
size_t bytes_spanned(const tenon_value *tensor);

// The real NVRTC kept every value of the launches so far in registers.
void assert_no_spills(void);
