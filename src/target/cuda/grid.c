// Chooses a kernel's scheme, and at each launch tells it whether its vectors are aligned.
#include "target/cuda/grid.h"

#include "kernel/maths/maths.h"
#include "target/cuda/libraries.h"
#include "target/cuda/source/scheme.h"

// A kernel reads whole vectors only if each of these holds in a launch.
typedef struct Alignment {
    int buffer;
    uintptr_t offset; // in bytes
    uintptr_t bytes;
} Alignment;

typedef struct Grid {
    void *function;
    unsigned blocks;
    unsigned threads;
    int argument_count;
    bool has_aligned_strides;
    ARRAY(Alignment) alignments;
} Grid;

typedef struct Loading {
    const Code *code;
    Device device;
} Loading;

static void find_function(void *context) {
    const Loading *l = context;
    ((Grid *)l->code->state)->function = routine_on_gpu(l->code->routine, l->device);
}

static void load(Code *code, Device device, void **held) {
    (void)held;
    gpu_within(device, find_function, &(Loading){code, device});
}

// The driver copies as many bytes of each argument as its parameter has, and those are the low
// ones.
static Status run(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                  const Queue *queue) {
    (void)first, (void)last;
    const Grid *grid = code->state;
    void *parameters[MOST_CUDA_ARGUMENTS + 1];
    int is_aligned = grid->has_aligned_strides;
    EACH (const Alignment, alignment, grid->alignments)
        is_aligned &= !(((uintptr_t)arguments[alignment->buffer].pointer + alignment->offset) &
                        (alignment->bytes - 1));
    for (int i = 0; i < grid->argument_count; i++)
        parameters[i] = (void *)&arguments[i];
    parameters[grid->argument_count] = &is_aligned;
    return driver_status(cuda.cuLaunchKernel(grid->function, grid->blocks, 1, 1, grid->threads, 1,
                                             1, 0, queue->stream, parameters, NULL),
                         "launch a kernel");
}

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

Code *grid_schedule(Scheduling *s, const Kernel *kernel) {
    static const CodeKind GRID = {.run = run, .load = load};
    const Kernel *k = kernel_expand(s->arena, kernel, s->machine);
    Scheme *scheme = NEW(s->arena, Scheme, 1);
    *scheme = choose_scheme(s->arena, k);
    int64_t blocks = scheme_blocks(scheme, k);
    if (kernel_argument_count(k) > MOST_CUDA_ARGUMENTS || blocks > INT32_MAX)
        fail(TENON_ERROR_UNSUPPORTED, "a kernel has too many arguments or blocks for CUDA");
    Grid *grid = NEW(s->kept, Grid, 1);
    *grid = (Grid){.blocks = (unsigned)blocks,
                   .threads = (unsigned)scheme->block,
                   .argument_count = kernel_argument_count(k)};
    find_alignments(s->kept, k, scheme, grid);
    Bytes choices = {(const char *)scheme, sizeof *scheme};
    return scheduling_add(s, (Code){&GRID, .state = grid},
                          (Blueprint){&CUDA_GENERATOR, s->machine, s->name, k, choices});
}
