// Walks a traced value, and adds a live-out for each of its parts before the one for the whole. A
// storage, a tensor or a list remembers its live-out, so it never gets a second.
#include "trace/live_outs.h"

#include "graph/graph.h"

static int live_out_at_depth(LiveOuts *live_outs, Value value, int depth);

static int add(LiveOuts *live_outs, LiveOut live_out) {
    PUSH(live_outs->b->arena, live_outs->list, live_out);
    return live_outs->list.count - 1;
}

static int add_source(LiveOuts *live_outs, int source) {
    return add(live_outs, (LiveOut){LIVE_OUT_SOURCE, .index = source});
}

// The primitive to store in a new tensor. Two equal results are one primitive but must not share
// memory, so the second is a copy. So is a folded constant, whose memory belongs to the model, and
// a uniform primitive, which has none.
static Prim contents_of(LiveOuts *live_outs, const Storage *storage) {
    Builder *b = live_outs->b;
    Prim version = storage->version;
    if (!storage->count)
        return NONE;
    int *stored = table_place(b->arena, &live_outs->stored, &version, sizeof version);
    if (*stored == NONE && !prim_is_uniform(&b->prims, version) &&
        !prim_node(&b->prims, version)->is_frozen) {
        *stored = version;
        return version;
    }
    b->prims.origin = prim_node(&b->prims, version)->origin;
    b->prims.device = storage->device;
    return prim_copy(&b->prims, version, storage->count);
}

// If x covers its storage, the new allocation is x itself. Otherwise it is a flat tensor, of which
// x will be a view.
static void add_storage(LiveOuts *live_outs, Tensor *x) {
    Storage *storage = x->storage;
    if (storage->source != NONE) {
        storage->live_out = add_source(live_outs, storage->source);
        return;
    }
    View *view = NEW(live_outs->b->arena, View, 1);
    int64_t numbers = count_of(x) * (dtype_is_complex(x->dtype) ? 2 : 1);
    bool owns = numbers == storage->count && layout_is_dense(layout_of(x));
    DType dtype = owns ? x->dtype : dtype_part(x->dtype);
    view->layout = owns ? *layout_of(x) : (Layout){1, {storage->count}, {1}};
    storage->live_out =
        add(live_outs, (LiveOut){LIVE_OUT_TENSOR, .device = storage->device, .dtype = dtype,
                                 .view = view, .prim = contents_of(live_outs, storage)});
    if (owns)
        x->live_out = storage->live_out;
}

static int tensor_live_out(LiveOuts *live_outs, Tensor *x) {
    if (x->storage->live_out == NONE)
        add_storage(live_outs, x);
    if (x->source != NONE)
        return x->storage->live_out;
    if (x->live_out == NONE)
        x->live_out =
            add(live_outs,
                (LiveOut){LIVE_OUT_VIEW, .dtype = x->dtype, .index = x->storage->live_out,
                          .view = &x->view, .items = {x->shifts, x->view.shift_count, MAX_SHIFTS}});
    return x->live_out;
}

static IntArray item_live_outs(LiveOuts *live_outs, const List *list, int depth) {
    IntArray items = {0};
    if (depth > MAX_NESTING)
        invalid("lists and tuples are nested more than %d deep", MAX_NESTING);
    EACH (const Value, item, list->items)
        PUSH(live_outs->b->arena, items, live_out_at_depth(live_outs, *item, depth + 1));
    return items;
}

static int list_live_out(LiveOuts *live_outs, Value value, int depth) {
    List *list = value.list;
    if (list->live_out == NONE && list->source != NONE)
        list->live_out = add_source(live_outs, list->source);
    if (list->live_out == NONE)
        list->live_out = add(live_outs, (LiveOut){LIVE_OUT_SEQUENCE, value.kind,
                                                  .items = item_live_outs(live_outs, list, depth)});
    return list->live_out;
}

static int live_out_at_depth(LiveOuts *live_outs, Value value, int depth) {
    switch (value.kind) {
    case TENON_KIND_NONE: break;
    case TENON_KIND_BOOL:
    case TENON_KIND_INT:
    case TENON_KIND_FLOAT:
        return add(live_outs,
                   (LiveOut){LIVE_OUT_NUMBER, value.kind, .prim = value.tensor->storage->version});
    case TENON_KIND_STRING:
        return add(live_outs, (LiveOut){LIVE_OUT_STRING, .string = value.string});
    case TENON_KIND_TENSOR: return tensor_live_out(live_outs, value.tensor);
    case TENON_KIND_COMPLEX:
    case TENON_KIND_DICT:
    case TENON_KIND_LIST:
    case TENON_KIND_TUPLE: return list_live_out(live_outs, value, depth);
    case TENON_KIND_OPAQUE: return add_source(live_outs, value.opaque);
    }
    return add(live_outs, (LiveOut){.kind = LIVE_OUT_NONE});
}

int live_out_of(LiveOuts *live_outs, Value value) {
    return live_out_at_depth(live_outs, value, 0);
}

void live_outs_add_changes(LiveOuts *live_outs) {
    Builder *b = live_outs->b;
    LiveOut *changes = NEW(b->arena, LiveOut, b->changed.count);
    for (int i = 0; i < b->changed.count; i++) {
        List *list = b->changed.items[i];
        changes[i] = (LiveOut){list->is_closed ? LIVE_OUT_APPEND : LIVE_OUT_REFILL,
                               .index = add_source(live_outs, list->source),
                               .items = item_live_outs(live_outs, list, 0)};
    }
    for (int i = 0; i < b->changed.count; i++)
        add(live_outs, changes[i]);
}
