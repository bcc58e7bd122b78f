// Each load and store of a slice gets a pointer of its own, which the caller has already moved to
// the start of the box. So a slice knows nothing of the size of the kernel that it came from, the
// "whole", and its code serves every kernel that does the same to a box of the same shape.
#include "kernel/slice.h"

typedef ARRAY(Supply) Supplies;

typedef struct Slicer {
    Arena *arena;
    Arena *kept;
    const Kernel *whole;
    const SliceRequest *request;
    Kernel *k;
    bool *is_needed;    // by instruction of the whole
    int axes[MAX_AXES]; // what each of its axes has become, or NONE
    AxisSet cut;        // the axes along which a box may start anywhere but at 0
    Supplies buffers;
    Supplies scalars;
    Supplies slots;
} Slicer;

static int passed_slot(Slicer *s, int64_t value, int64_t most, Supply supply) {
    PUSH(s->arena, s->slots, supply);
    return kernel_add_passed_slot(s->k, value, most);
}

// Of an argument that follows the buffers.
static Supply argument_supply(const Slicer *s, int argument) {
    return (Supply){SUPPLY_ARGUMENT, .index = argument - s->request->added_buffers};
}

static int copy_slot(Slicer *s, int slot) {
    int64_t value = s->whole->slots.items[slot].value;
    if (kernel_is_pinned(s->whole, slot))
        return kernel_add_slot(s->k, value);
    return passed_slot(s, value, 0, argument_supply(s, kernel_slot_argument(s->whole, slot)));
}

// ---- Axes ----

static int64_t side(const Slicer *s, int axis) {
    int64_t block = s->request->block[axis];
    return s->cut & AXIS_BIT(axis) ? block : kernel_extent(s->whole, axis);
}

static bool varies(const Slicer *s, int axis) {
    return s->request->varying_blocks & AXIS_BIT(axis);
}

// The longest side that a box may have along the axis, for any shape of the whole, or 0 if there is
// no limit.
static int64_t longest_side(const Slicer *s, int axis) {
    return varies(s, axis) ? kernel_extent_bound(s->whole, axis) : side(s, axis);
}

static bool may_be_shorter(const Slicer *s, int axis) {
    return (s->whole->ragged | s->request->ragged) & AXIS_BIT(axis) ||
           kernel_extent(s->whole, axis) % side(s, axis);
}

// Whether every box, for every shape, has the same side.
static bool is_even(const Slicer *s, int axis) {
    return kernel_is_pinned(s->whole, s->whole->extents[axis]) && !varies(s, axis) &&
           !may_be_shorter(s, axis);
}

// Whether two axes can become one. For that, a step along `outer` must take every access just past
// the end of the box along `inner`, and nothing may use either coordinate.
static bool continues(const Slicer *s, int outer, int inner) {
    const Kernel *k = s->whole;
    const int64_t *strides = s->request->strides;
    AxisSet both = AXIS_BIT(outer) | AXIS_BIT(inner);
    if ((s->request->outer & both) != both || !is_even(s, inner) ||
        s->request->varying_strides & both ||
        (strides && strides[outer] != side(s, inner) * strides[inner]))
        return false;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (s->is_needed[ref] && instr->kind == INSTR_AXIS && instr->axes & both)
            return false;
        if (!s->is_needed[ref] || !instr_is_access(instr))
            continue;
        const int *own = kernel_access(k, ref)->strides;
        if (!kernel_is_pinned(k, own[outer]) || !kernel_is_pinned(k, own[inner]) ||
            kernel_stride(k, ref, outer) != side(s, inner) * kernel_stride(k, ref, inner))
            return false;
    }
    return true;
}

// Axes along which a box has one point are dropped. Those that continue each other become one, with
// the strides of the innermost.
static void add_axes(Slicer *s) {
    IntArray kept = {0};
    EACH (const int, axis, s->request->axes)
        if (side(s, *axis) > 1 || varies(s, *axis))
            PUSH(s->arena, kept, *axis);
    for (int first = 0, last = 0; first < kept.count; first = ++last) {
        int axis = kept.items[first];
        int64_t scale = 1;
        while (last + 1 < kept.count && continues(s, kept.items[last], kept.items[last + 1]))
            scale *= side(s, kept.items[++last]);
        int added = kernel_add_axis(s->k, is_even(s, axis) ? side(s, axis) * scale : 1,
                                    s->request->outer & AXIS_BIT(axis));
        if (!is_even(s, axis))
            s->k->extents[added] =
                passed_slot(s, side(s, axis) * scale, longest_side(s, axis) * scale,
                            (Supply){SUPPLY_LENGTH, axis, .scale = scale});
        if (may_be_shorter(s, axis))
            s->k->ragged |= AXIS_BIT(added);
        s->axes[kept.items[last]] = added;
    }
}

static AxisSet copy_axes(const Slicer *s, AxisSet axes) {
    AxisSet copied = 0;
    EACH_AXIS (axis, axes)
        copied |= s->axes[axis] == NONE ? 0 : AXIS_BIT(s->axes[axis]);
    return copied;
}

static Ref copy_coordinate(Slicer *s, int axis) {
    Ref within = s->axes[axis] == NONE ? kernel_int(s->k, TENON_INT64, 0)
                                       : kernel_leaf(s->k, INSTR_AXIS, TENON_INT64, s->axes[axis]);
    if (!(s->cut & AXIS_BIT(axis)))
        return within;
    int start = passed_slot(s, 0, 0, (Supply){SUPPLY_START, .index = axis});
    return kernel_binary(s->k, OP_ADD, within, kernel_leaf(s->k, INSTR_SLOT, TENON_INT64, start));
}

// ---- Instructions ----

static Access new_access(Slicer *s, DType dtype, Supply supply) {
    PUSH(s->arena, s->k->buffers, dtype);
    PUSH(s->arena, s->buffers, supply);
    return (Access){.buffer = s->k->buffers.count - 1};
}

static Supply supply_of(const Slicer *s, const Access *whole) {
    const SliceRequest *r = s->request;
    if (!r->local_at || r->local_at[whole->buffer] == NONE)
        return box_supply(s->kept, s->whole, whole, s->cut);
    bool is_added = whole->buffer >= s->whole->buffers.count - r->added_buffers;
    Supply supply = box_supply(s->kept, s->whole, whole, is_added ? r->whole_in_locals : 0);
    return (Supply){SUPPLY_SCRATCH, .scale = r->local_at[whole->buffer], .moves = supply.moves};
}

static int copy_access(Slicer *s, const Instr *instr) {
    const Access *whole = &s->whole->accesses.items[instr->index];
    Access access = new_access(s, instr->dtype, supply_of(s, whole));
    // A target may pack a frozen buffer for a slice only if that slice does the whole contraction.
    access.is_frozen = whole->is_frozen && s->request->given == NONE && s->request->wanted == NONE;
    access.fit = access.is_frozen ? whole->fit : FITS_DTYPE;
    access.is_padded = whole->is_padded;
    for (int axis = 0; axis < s->whole->axis_count; axis++)
        if (s->axes[axis] != NONE)
            access.strides[s->axes[axis]] = copy_slot(s, whole->strides[axis]);
    PUSH(s->arena, s->k->accesses, access);
    return s->k->accesses.count - 1;
}

static Access scratch_access(Slicer *s, Ref ref) {
    Access access = new_access(s, kernel_dtype(s->whole, ref), (Supply){.kind = SUPPLY_SCRATCH});
    for (int axis = 0; axis < s->whole->axis_count; axis++) {
        int64_t stride = s->request->strides[axis];
        if (s->axes[axis] != NONE)
            access.strides[s->axes[axis]] =
                s->request->varying_strides & AXIS_BIT(axis)
                    ? passed_slot(s, stride, 0, (Supply){SUPPLY_NUMBER, .scale = stride})
                    : kernel_add_slot(s->k, stride);
    }
    return access;
}

static Ref copy(Slicer *s, Instr instr) {
    switch (instr.kind) {
    case INSTR_AXIS: return copy_coordinate(s, instr.index);
    case INSTR_SLOT: instr.index = copy_slot(s, instr.index); break;
    case INSTR_LOAD:
    case INSTR_STORE: instr.index = copy_access(s, &instr); break;
    case INSTR_SCALAR:
        PUSH(s->arena, s->k->scalars, instr.dtype);
        PUSH(s->arena, s->scalars, argument_supply(s, s->whole->buffers.count + instr.index));
        instr.index = s->scalars.count - 1;
        break;
    case INSTR_CONSTANT:
    case INSTR_APPLY:
    case INSTR_CALL:
    case INSTR_REDUCE: break;
    }
    instr.over = copy_axes(s, instr.over);
    return kernel_add(s->k, instr);
}

static void copy_instructions(Slicer *s) {
    Ref *moved = NEW(s->arena, Ref, s->whole->instrs.count);
    for (Ref ref = 0; ref < s->whole->instrs.count; ref++) {
        if (!s->is_needed[ref])
            continue;
        Instr instr = kernel_moved_instr(s->whole, ref, moved);
        bool passes = ref == s->request->given || ref == s->request->wanted;
        Access scratch = passes ? scratch_access(s, ref) : (Access){0};
        moved[ref] =
            ref == s->request->given ? kernel_load(s->k, &scratch, NONE, NONE) : copy(s, instr);
        if (ref == s->request->wanted)
            kernel_store(s->k, &scratch, NONE, moved[ref]);
    }
}

Slice kernel_slice(Arena *arena, Arena *kept, const Kernel *whole, const SliceRequest *request) {
    Slicer s = {arena,
                kept,
                whole,
                request,
                kernel_create(arena),
                .is_needed = kernel_live(arena, whole, request->wanted, request->given)};
    s.k->is_widened = whole->is_widened;
    for (int axis = 0; axis < whole->axis_count; axis++) {
        bool is_cut = request->block[axis] < kernel_extent(whole, axis) || varies(&s, axis) ||
                      request->ragged & AXIS_BIT(axis) ||
                      !kernel_is_pinned(whole, whole->extents[axis]);
        s.cut |= is_cut ? AXIS_BIT(axis) : 0;
        s.axes[axis] = NONE;
    }
    add_axes(&s);
    copy_instructions(&s);
    Slice slice = {.kernel = s.k};
    const Supplies *lists[] = {&s.buffers, &s.scalars, &s.slots};
    for (int i = 0; i < COUNT_OF(lists); i++)
        EACH (const Supply, supply, *lists[i])
            PUSH(kept, slice.supplies, *supply);
    return slice;
}

Supply box_supply(Arena *kept, const Kernel *k, const Access *access, AxisSet axes) {
    int64_t size = dtype_size(k->buffers.items[access->buffer]);
    Supply supply = {SUPPLY_BOX, access->buffer,
                     .scale = k->slots.items[access->offset].value * size};
    EACH_AXIS (axis, axes)
        if (access->strides[axis] != SLOT_ZERO)
            PUSH(kept, supply.moves,
                 (Move){axis, k->slots.items[access->strides[axis]].value * size});
    return supply;
}

void slice_arguments(const Slice *slice, const Argument *arguments, const Box *box, void *scratch,
                     Argument *out) {
    EACH (const Supply, supply, slice->supplies) {
        int index = supply->index;
        switch (supply->kind) {
        case SUPPLY_BOX: out->pointer = box_address(supply, arguments, box); break;
        case SUPPLY_SCRATCH: out->pointer = (char *)scratch + box_bytes(supply, box); break;
        case SUPPLY_ARGUMENT: *out = arguments[index]; break;
        case SUPPLY_NUMBER: out->scalar.i64 = supply->scale; break;
        case SUPPLY_START: out->scalar.i64 = box->start[index]; break;
        case SUPPLY_LENGTH: out->scalar.i64 = box->length[index] * supply->scale; break;
        }
        out++;
    }
}
