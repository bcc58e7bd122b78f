#include "target/cuda/grid.h"

#include "kernel/maths/maths.h"
#include "target/cuda/libraries.h"
#include "target/cuda/scheme.h"

static void find_alignments(Arena *kept, const Kernel *k, const Scheme *scheme, Grid *grid) {
    grid->has_aligned_strides = true;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        if (!is_vector_access(scheme, k, ref) || kernel_instr(k, ref)->operands[SHIFT] != NONE)
            continue;
        const Access *access = kernel_access(k, ref);
        DType dtype = kernel_dtype(k, ref);
        grid->has_aligned_strides &= has_aligned_strides(scheme, k, ref);
        PUSH(kept, grid->alignments,
             (Alignment){access->buffer,
                         (uintptr_t)(k->slots.items[access->offset].value * dtype_size(dtype)),
                         (uintptr_t)vector_alignment(scheme, dtype)});
    }
}

Grid grid_prepare(Arena *arena, const Kernel *kernel, const CodeRequest *request) {
    const Kernel *k = kernel_expand(arena, kernel, request->machine);
    Scheme *scheme = NEW(arena, Scheme, 1);
    *scheme = choose_scheme(arena, k);
    int64_t blocks = scheme_blocks(scheme, k);
    if (kernel_argument_count(k) > MOST_CUDA_ARGUMENTS || blocks > INT32_MAX)
        fail(TENON_ERROR_UNSUPPORTED, "a kernel has too many arguments or blocks for CUDA");
    Blueprint blueprint = {&CUDA_GENERATOR, request->machine, request->name, k,
                           (Bytes){(const char *)scheme, sizeof *scheme}};
    Grid grid = {request->find_routine(request->context, &blueprint), .blocks = (unsigned)blocks,
                 .threads = (unsigned)scheme->block, .argument_count = kernel_argument_count(k)};
    find_alignments(request->kept, k, scheme, &grid);
    return grid;
}

void grid_load(Grid *grid, const Gpu *gpu) {
    if (grid->routine)
        grid->function = routine_on_gpu(grid->routine, gpu);
}

// The driver copies as many bytes of each argument as its parameter has, and those are the low
// ones.
Status grid_launch(const Grid *grid, const Argument *arguments, void *stream) {
    void *parameters[MOST_CUDA_ARGUMENTS + 1];
    int is_aligned = grid->has_aligned_strides;
    EACH (const Alignment, alignment, grid->alignments)
        is_aligned &= !(((uintptr_t)arguments[alignment->buffer].pointer + alignment->offset) &
                        (alignment->bytes - 1));
    for (int i = 0; i < grid->argument_count; i++)
        parameters[i] = (void *)&arguments[i];
    parameters[grid->argument_count] = &is_aligned;
    return driver_status(cuda.cuLaunchKernel(grid->function, grid->blocks, 1, 1, grid->threads, 1,
                                             1, 0, stream, parameters, NULL),
                         "launch a kernel");
}
