// A chain of a product, a softmax and a product, as a nest with an online softmax
// (target/steps/online.h). Its steps are made from the chain's three kernels:
//
//     for each chunk of keys      the scores; their peaks; their powers; the weighted sum of values
//     to find the chunks          the part of the softmax's kernel that is its mask
//     after the chunks            what that kernel stores for each row; the last product's epilogue
#include "compile/chains/chunks.h"

#include "target/steps/online.h"

enum { SCORING, WEIGHING, SUMMING };

// ---- Steps ----

// An access to a local that has one number for each row of the band, such as its peak.
static Access for_rows(const Online *o, BandKernel *kernel, Kernel *k, size_t at) {
    return add_local_rows(kernel, k, o->dtype, at, member_row_axis(kernel->member), 1, NONE);
}

static void add_scoring(const Chunking *c) {
    BandKernel kernel;
    chunk_kernel(c, SCORING, &kernel);
    add_band_step(c->b, ON_REQUEST, &kernel);
}

static void add_peaks(const Chunking *c, const Online *o) {
    BandKernel kernel;
    Kernel *k = chunk_kernel(c, WEIGHING, &kernel);
    Access peaks = for_rows(o, &kernel, k, o->chunk.peaks_at);
    kernel.role = "peaks";
    kernel.k = softmax_peaks(c->arena, c->b->chain->softmax, k, &peaks);
    add_band_step(c->b, ON_REQUEST, &kernel);
}

static void add_weighing(const Chunking *c, const Online *o, bool is_of_chunk) {
    const Softmax *softmax = c->b->chain->softmax;
    BandKernel kernel;
    Kernel *k = chunk_kernel(c, WEIGHING, &kernel);
    Access peaks = for_rows(o, &kernel, k, o->chunk.peaks_at);
    Access totals = for_rows(o, &kernel, k, o->chunk.totals_at);
    Access scales = for_rows(o, &kernel, k, o->chunk.scales_at);
    kernel.role = is_of_chunk ? "powers" : "rows";
    kernel.k = is_of_chunk ? softmax_powers(c->arena, softmax, k, &peaks, &totals, &scales)
                           : softmax_of_rows(c->arena, softmax, k, &peaks, &totals);
    kernel.unused = is_of_chunk ? 0 : kernel_inner_axes(k);
    if (kernel.k)
        add_band_step(c->b, is_of_chunk ? ON_REQUEST : AFTER_CHUNKS, &kernel);
}

typedef struct Sums {
    Access results;
    Access scales;
} Sums;

static Ref sum_without_epilogue(Kernel *k, Instr instr, const void *sums) {
    Ref ref = instr.kind == INSTR_STORE ? NONE : kernel_add(k, instr);
    if (instr.kind == INSTR_REDUCE)
        kernel_store(k, &((const Sums *)sums)->results, NONE, ref);
    return ref;
}

static Ref epilogue_without_sum(Kernel *k, Instr instr, const void *context) {
    const Sums *sums = context;
    if (instr.kind != INSTR_REDUCE)
        return kernel_add(k, instr);
    Ref result = kernel_load(k, &sums->results, NONE, NONE);
    return kernel_binary(k, OP_MUL, result, kernel_load(k, &sums->scales, NONE, NONE));
}

static void add_summing(const Chunking *c, const Online *o, bool is_of_chunk) {
    BandKernel kernel;
    Kernel *k = chunk_kernel(c, SUMMING, &kernel);
    Sums sums = {.scales = for_rows(o, &kernel, k, o->chunk.scales_at)};
    sums.results =
        add_local_rows(&kernel, k, o->dtype, o->chunk.results_at, member_row_axis(kernel.member),
                       o->pitch, lowest_axis(member_columns(kernel.member)));
    kernel.k = kernel_rebuild(c->arena, k,
                              is_of_chunk ? sum_without_epilogue : epilogue_without_sum, &sums);
    kernel.unused = is_of_chunk ? 0 : kernel_inner_axes(k);
    add_band_step(c->b, is_of_chunk ? ON_REQUEST : AFTER_CHUNKS, &kernel);
}

// ---- The nest ----

static Attended add_attended(const Banding *b, const Online *o) {
    int64_t bytes = b->height * dtype_size(o->dtype);
    Attended attended;
    attended.peaks_at = nest_add_local(b->nest, bytes);
    attended.totals_at = nest_add_local(b->nest, bytes);
    attended.scales_at = nest_add_local(b->nest, bytes);
    attended.results_at = nest_add_local(b->nest, bytes * o->pitch);
    return attended;
}

static void add_locals(const Chunking *c, Online *o) {
    Banding *b = c->b;
    o->width =
        kernel_points(banded_kernel(b, SUMMING), member_columns(&b->chain->members.items[SUMMING]));
    o->pitch = pitch_of_sums(c, SUMMING);
    o->chunk = add_attended(b, o);
    o->earlier = add_attended(b, o);
    // A weight is stored when its score is needed no more, so it can take that place.
    int sizes[2];
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        sizes[i] = dtype_size(prim_dtype(b->g, b->chain->passed.items[i]));
        b->passed_at[i] = i && sizes[i] == sizes[0]
                              ? b->passed_at[0]
                              : (int64_t)nest_add_local(b->nest, b->height * c->pitch * sizes[i]);
    }
}

void add_attention_steps(Banding *b) {
    const Kernel *summing = banded_kernel(b, SUMMING);
    Online *o = NEW(b->scheduler->kept, Online, 1);
    o->dtype = kernel_dtype(summing, kernel_contraction(summing));
    o->is_safe = b->chain->softmax->is_safe;
    Chunking c = choose_chunks(b, dtype_size(o->dtype));
    add_locals(&c, o);
    add_scoring(&c);
    add_peaks(&c, o);
    add_weighing(&c, o, true);
    add_summing(&c, o, true);
    o->mask = add_mask_step(&c, WEIGHING);
    PUSH(b->scheduler->kept, b->nest->steps[BEFORE_CHUNKS],
         (NestStep){.run = online_softmax, .state = o});
    add_weighing(&c, o, false);
    add_summing(&c, o, false);
}
