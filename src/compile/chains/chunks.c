// The keys become the nest's inner axis, and each member's passed buffers shrink to locals of one
// band by one chunk.
#include "compile/chains/chunks.h"

#include "fuse/tuning.h"

enum { WHOLE_VECTORS = 16 };

// All the shapes of a widened kernel get one length of chunk, so that they share its slices.
Chunking choose_chunks(Banding *b, int score_bytes) {
    const Member *first = b->chain->members.items;
    bool is_masked = b->chain->softmax->is_masked;
    int64_t chunk = target_traits(launch_device(b->chain))->chunk_keys;
    int64_t keys = kernel_extent(first->lowered->kernel, first->key_axis);
    bool varies = false;
    for (int member = 0; member < b->chain->members.count; member++)
        varies |= banded_kernel(b, member)->is_widened;
    chunk = varies ? chunk : even_side(keys, chunk, WHOLE_VECTORS);
    choose_bands(b, min_int(chunk, keys) * score_bytes, is_masked);
    PUSH(b->scheduler->kept, b->nest->inner, b->nest->axes.count);
    PUSH(b->scheduler->kept, b->nest->axes, (NestAxis){{keys, NONE}, chunk});
    // Rows that are a large power of two apart would compete for a few sets of the cache.
    return (Chunking){b, b->scheduler->arena, (divide_up(chunk, WHOLE_VECTORS) | 1) * WHOLE_VECTORS,
                      .is_ragged = varies || is_masked};
}

// A frozen factor is read where it lies, since a chunk may start anywhere.
Kernel *chunk_kernel(const Chunking *c, int member, BandKernel *kernel) {
    *kernel = band_kernel(c->b, member);
    kernel->chunk_axis = kernel->member->key_axis;
    kernel->is_ragged = c->is_ragged;
    Kernel *k = kernel_copy(c->arena, kernel->k);
    int rows = member_row_axis(kernel->member);
    EACH (Access, access, k->accesses) {
        access->is_frozen = false;
        access->fit = FITS_DTYPE;
        access->is_padded = kernel->local_at.items[access->buffer] != NONE;
        if (access->is_padded && rows != NONE)
            access->strides[rows] = kernel_add_slot(k, c->pitch);
    }
    kernel->k = k;
    return k;
}

Access add_local_rows(BandKernel *kernel, Kernel *k, DType dtype, size_t at, int axis,
                      int64_t pitch, int columns) {
    Access access = {.buffer = k->buffers.count, .is_padded = columns != NONE};
    PUSH(k->arena, k->buffers, dtype);
    PUSH(k->arena, kernel->local_at, (int64_t)at);
    if (axis != NONE)
        access.strides[axis] = kernel_add_slot(k, pitch);
    if (columns != NONE)
        access.strides[columns] = SLOT_ONE;
    return access;
}

int64_t pitch_of_sums(const Chunking *c, int member) {
    const Kernel *k = banded_kernel(c->b, member);
    AxisSet columns = member_columns(&c->b->chain->members.items[member]);
    bool is_pinned = !columns || kernel_is_pinned(k, k->extents[lowest_axis(columns)]);
    return is_pinned ? round_up(kernel_points(k, columns), WHOLE_VECTORS) : WIDEST_CHAINED_FACTOR;
}

Mask add_mask_step(const Chunking *c, int member) {
    Nest *nest = c->b->nest;
    if (!c->b->chain->softmax->is_masked)
        return (Mask){.step = NONE};
    Mask mask = {nest->steps[ON_REQUEST].count, nest_add_local(nest, c->pitch)};
    BandKernel kernel;
    Kernel *k = chunk_kernel(c, member, &kernel);
    Access seen = add_local_rows(&kernel, k, TENON_UINT8, mask.seen_at, NONE, 0, kernel.chunk_axis);
    kernel.role = "mask";
    kernel.k =
        softmax_seen_keys(c->arena, c->b->chain->softmax, k, member_row_axis(kernel.member), &seen);
    kernel.unused =
        (kernel_inner_axes(kernel.k) | kernel_inner_axes(k)) & ~AXIS_BIT(kernel.chunk_axis);
    EACH (const Instr, instr, kernel.k->instrs)
        kernel.unused &= ~instr->over;
    add_band_step(c->b, ON_REQUEST, &kernel);
    return mask;
}
