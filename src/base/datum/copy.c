// Copying run-time values without a kernel.
#include "base/datum/datum.h"

#include "base/table.h"

#include <string.h>

// Copies the dimensions from `dim` up to `rank`. Those after `rank` are `run` adjacent elements.
static void copy_from(const TensorObject *to, char *target, const TensorObject *from,
                      const char *source, int dim, int rank, int64_t run) {
    if (dim < rank) {
        for (int64_t i = 0; i < to->layout.sizes[dim]; i++)
            copy_from(to, target + i * to->layout.strides[dim] * dtype_size(to->dtype), from,
                      source + i * from->layout.strides[dim] * dtype_size(from->dtype), dim + 1,
                      rank, run);
    } else if (to->dtype == from->dtype) {
        memmove(target, source, (size_t)(run * dtype_size(to->dtype)));
    } else {
        for (int64_t i = 0; i < run; i++)
            element_convert(to->dtype, target + i * dtype_size(to->dtype), from->dtype,
                            source + i * dtype_size(from->dtype));
    }
}

// As many of the last dimensions as have no gaps in either tensor are copied as one run.
void tensor_copy_elements(const TensorObject *to, const TensorObject *from) {
    int rank = to->layout.rank;
    int64_t run = 1;
    while (rank && (to->layout.sizes[rank - 1] == 1 ||
                    (to->layout.strides[rank - 1] == run && from->layout.strides[rank - 1] == run)))
        run *= to->layout.sizes[--rank];
    if (layout_count(&to->layout))
        copy_from(to, to->data, from, from->data, 0, rank, run);
}

// ---- Deep copies ----

// A running model can nest containers without end, and copying recurses. This limit is well above
// what a file may hold, and well within the stack.
enum { DEEPEST_COPY = 1000 };

typedef struct Copier {
    Arena arena;
    Table places; // an object's place in `copies`
    ARRAY(Datum) copies;
    Datum result;
    const Datum *from;
    Cloner clone;
    void *context;
    int depth;
} Copier;

static void copy_into(Copier *c, Datum *to, const Datum *from);

static void copy_tensor(Copier *c, Datum *to, const TensorObject *from) {
    if (!from->base) {
        must(c->clone(c->context, to, from));
        return;
    }
    copy_into(c, to, &(Datum){TENON_KIND_TENSOR, .tensor = from->base});
    must(datum_set_view_as(to, to->tensor, from->dtype, &from->layout, 0));
    // In bytes, since a complex view of real numbers may start half an element in.
    uintptr_t distance = (uintptr_t)from->data - (uintptr_t)from->base->data;
    to->tensor->data = (char *)((uintptr_t)to->tensor->data + distance);
}

// An object that is met again gets the copy that was made the first time. `copies` counts no
// references of its own: each copy is kept alive by what it was copied into.
static void copy_into(Copier *c, Datum *to, const Datum *from) {
    if (from->kind != TENON_KIND_TENSOR && !kind_has_items(from->kind)) {
        tenon_value_assign(to, from);
        return;
    }
    int place = table_find(&c->places, &from->object, sizeof(Object *));
    if (place != NONE) {
        tenon_value_assign(to, &c->copies.items[place]);
        return;
    }
    if (from->kind == TENON_KIND_TENSOR)
        copy_tensor(c, to, from->tensor);
    else
        must(datum_set_container(to, from->kind, (size_t)from->list->count));
    *table_place(&c->arena, &c->places, &from->object, sizeof(Object *)) = c->copies.count;
    PUSH(&c->arena, c->copies, *to);
    if (++c->depth > DEEPEST_COPY)
        fail(TENON_ERROR_INVALID, "containers nest more than %d deep", DEEPEST_COPY);
    if (kind_has_items(from->kind))
        for (int i = 0; i < from->list->count; i++)
            copy_into(c, &to->list->items[i], &from->list->items[i]);
    c->depth--;
}

static void copy_all(void *context) {
    Copier *c = context;
    copy_into(c, &c->result, c->from);
}

Status datum_deep_copy(Datum *to, const Datum *from, Cloner clone, void *context) {
    Copier c = {.from = from, .clone = clone, .context = context};
    Status status = attempt(copy_all, &c);
    if (status == TENON_OK)
        tenon_value_assign(to, &c.result);
    tenon_value_set_none(&c.result);
    arena_free(&c.arena);
    return status;
}
