#include "drafts.h"

#include "support.h"

#include <string.h>

static void make_input(const Drafted *d, size_t input, Datum *tensor) {
    tenon_dtype dtype;
    const int64_t *sizes = NULL;
    int rank = tenon_model_input_example(d->model, input, &dtype, &sizes);
    assert_true(rank >= 0);
    assert_ok(tenon_value_set_empty(tensor, dtype, rank, sizes, NULL));
    for (int64_t i = 0; i < layout_count(&tensor->tensor->layout); i++)
        scalar_store(dtype, tensor->tensor->data, i,
                     scalar_from_int(dtype, (i * i / 7 + (int64_t)input) % 5 - 2));
    if (strstr(tenon_model_input_type(d->model, input), "cuda:0"))
        tensor->tensor->device = TENON_CUDA(0);
}

typedef struct Compiling {
    Drafted *drafted;
    TraceRequest request;
} Compiling;

static void compile(void *context) {
    Compiling *c = context;
    c->drafted->draft = compile_region(&c->drafted->arena, &c->request);
}

void drafted_begin(Drafted *d, const char *text, size_t length, const Policy *policy) {
    *d = (Drafted){0};
    assert_ok(tenon_model_parse(text, length, "graph", NULL, &d->model));
    size_t count = tenon_model_input_count(d->model);
    Datum *inputs = NEW(&d->arena, Datum, count);
    for (size_t i = 0; i < count; i++) {
        make_input(d, i, &inputs[i]);
        if (!strncmp(tenon_model_input_name(d->model, i), "frozen", strlen("frozen")))
            assert_ok(tenon_model_freeze_input(d->model, i, &inputs[i]));
    }
    assert_ok(tenon_instance_create(d->model, &d->instance));
    for (size_t i = 0; i < count; i++) {
        int variable = d->model->graph->body.parameters.items[i];
        tenon_value_assign(frame_place(d->instance, variable), &inputs[i]);
        tenon_value_set_none(&inputs[i]);
    }
    Compiling c = {d,
                   {d->model->program, 0, d->instance->frame, TENON_FLOAT32, .fuse = true,
                    .freeze = true, .policy = policy, .traits_of = target_traits}};
    assert_ok(attempt(compile, &c));
}

void drafted_end(Drafted *d) {
    for (int i = 0; i < d->instance->held_count; i++)
        tenon_value_set_none(&d->instance->frame[d->instance->held[i]]);
    tenon_instance_destroy(d->instance);
    tenon_model_destroy(d->model);
    arena_free(&d->arena);
}
