// The chain of attention's gradient as a nest (target/steps/gradient.h). The kernels that make what
// is passed are steps as they are. Each that sums it becomes two: one that adds a band's and a
// chunk's share to a local, and the epilogue, which reads that local.
#include "compile/chains/chunks.h"

#include "target/steps/gradient.h"

static Ref add_to_totals(Kernel *k, Instr instr, const void *totals) {
    Ref ref = instr.kind == INSTR_STORE ? NONE : kernel_add(k, instr);
    if (instr.kind == INSTR_REDUCE)
        kernel_store(k, totals, NONE,
                     kernel_binary(k, OP_ADD, kernel_load(k, totals, NONE, NONE), ref));
    return ref;
}

static Ref epilogue_of_totals(Kernel *k, Instr instr, const void *totals) {
    return instr.kind == INSTR_REDUCE ? kernel_load(k, totals, NONE, NONE) : kernel_add(k, instr);
}

static DType sum_dtype(const Kernel *k) {
    return kernel_dtype(k, kernel_contraction(k));
}

// Whether the member sums over the queries, and so has a row of sums for each key.
static bool is_by_key(const Member *member) {
    return member->lowered->kernel->outer & AXIS_BIT(member->key_axis);
}

static void add_summing(const Chunking *c, int member, size_t at, bool is_epilogue) {
    BandKernel kernel;
    Kernel *k = chunk_kernel(c, member, &kernel);
    bool by_key = is_by_key(kernel.member);
    Access totals = add_local_rows(
        &kernel, k, sum_dtype(k), at, by_key ? kernel.chunk_axis : member_row_axis(kernel.member),
        pitch_of_sums(c, member), lowest_axis(member_columns(kernel.member)));
    kernel.whole_in_locals = by_key ? AXIS_BIT(kernel.chunk_axis) : 0;
    kernel.k =
        kernel_rebuild(c->arena, k, is_epilogue ? epilogue_of_totals : add_to_totals, &totals);
    kernel.unused = is_epilogue ? kernel_inner_axes(k) : 0;
    add_band_step(c->b, ON_REQUEST, &kernel);
}

// For the members of one kind. `at` is by member.
static Totals add_totals(const Chunking *c, bool by_key, size_t *at) {
    const Chain *chain = c->b->chain;
    Totals totals = {.start = c->b->nest->local_bytes};
    for (int i = chain->passed.count; i < chain->members.count; i++) {
        const Member *member = &chain->members.items[i];
        const Kernel *k = member->lowered->kernel;
        int64_t rows = by_key ? kernel_extent(k, member->key_axis) : c->b->height;
        if (is_by_key(member) == by_key)
            at[i] =
                nest_add_local(c->b->nest, rows * pitch_of_sums(c, i) * dtype_size(sum_dtype(k)));
    }
    totals.end = c->b->nest->local_bytes;
    return totals;
}

void add_gradient_steps(Banding *b) {
    Arena *kept = b->scheduler->kept;
    const Chain *chain = b->chain;
    int size = dtype_size(prim_dtype(b->g, chain->passed.items[0]));
    Chunking c = choose_chunks(b, size);
    b->nest->axes.items[b->nest->outer.items[1]].block = chain->matrix_rows;
    for (int i = 0; i < chain->passed.count; i++)
        b->passed_at[i] = (int64_t)nest_add_local(
            b->nest, b->height * c.pitch * dtype_size(prim_dtype(b->g, chain->passed.items[i])));
    size_t *at = NEW(c.arena, size_t, chain->members.count);
    Gradient *g = NEW(kept, Gradient, 1);
    *g = (Gradient){b->height, .step_count = chain->members.count};
    g->by_query = add_totals(&c, false, at);
    g->by_key = add_totals(&c, true, at);

    for (int i = 0; i < chain->passed.count; i++) {
        BandKernel kernel;
        chunk_kernel(&c, i, &kernel);
        add_band_step(b, ON_REQUEST, &kernel);
    }
    for (int i = chain->passed.count; i < chain->members.count; i++)
        add_summing(&c, i, at[i], false);
    for (int i = chain->passed.count; i < chain->members.count; i++) {
        Totals *totals = is_by_key(&chain->members.items[i]) ? &g->by_key : &g->by_query;
        PUSH(kept, totals->epilogues, b->nest->steps[ON_REQUEST].count);
        add_summing(&c, i, at[i], true);
    }
    g->mask = add_mask_step(&c, 0);
    PUSH(kept, b->nest->steps[BEFORE_CHUNKS], (NestStep){.run = gradient_of_matrix, .state = g});
}
