// Each access takes the best form that its stride allows: a whole vector; for a small stride, whole
// vectors and a shuffle; or else lane by lane.
#include "target/cpu/llvm/memory.h"

#include "base/datum/layout.h"
#include "os/pages.h"
#include "target/cpu/tuning.h"

Location location_at(const char *base, DType dtype, int lanes, Register offset) {
    return (Location){base, dtype, lanes, offset, .known_stride = 1};
}

// With a vector of offsets, a vector of pointers.
static const char *pointer_to(Writer *w, const Location *at, Register offset) {
    return write_named(w, "getelementptr %s, ptr %s, %s", type_text(w, at->dtype, SCALAR), at->base,
                       typed(w, offset));
}

static Register stride_of(Writer *w, const Location *at) {
    return at->stride.name ? at->stride : index_of(w, at->known_stride);
}

static bool has_stride(const Location *at, int64_t low, int64_t high) {
    return !at->shift.name && !at->stride.name && at->known_stride >= low &&
           at->known_stride <= high;
}

static const char *lane_pointer(Writer *w, const Location *at, int lane) {
    Register step = write_index(w, "mul", stride_of(w, at), index_of(w, lane));
    return pointer_to(w, at, write_index(w, "add", at->offset, step));
}

static const char *lane_pointers(Writer *w, const Location *at) {
    Register steps = write_index(w, "mul", lane_numbers(w, at->lanes), stride_of(w, at));
    Register offsets = write_index(w, "add", steps, at->offset);
    return pointer_to(w, at, at->shift.name ? write_index(w, "add", offsets, at->shift) : offsets);
}

static Register whole_mask(Writer *w, const Location *at) {
    Register all = at->guard.name ? at->guard : constant_of(w, TENON_BOOL, (Scalar){.bits = 1});
    return at->mask.name ? write_binary(w, OP_AND, at->mask, all) : splat(w, all, at->lanes);
}

// llvm.masked.load, store, gather or scatter. `value` is unnamed for the two that read.
static Register masked_access(Writer *w, const Location *at, Register value) {
    bool is_whole = has_stride(at, 1, 1);
    const char *pointer = is_whole ? pointer_to(w, at, at->offset) : lane_pointers(w, at);
    const char *pointer_type = is_whole ? "ptr" : arena_print(w->arena, "<%d x ptr>", at->lanes);
    const char *suffix = arena_print(w->arena, "%s.%sp0", mangled(w, at->dtype, at->lanes),
                                     is_whole ? "" : arena_print(w->arena, "v%d", at->lanes));
    const char *type = type_text(w, at->dtype, at->lanes);
    Register mask = whole_mask(w, at);
    int alignment = dtype_size(at->dtype);
    if (value.name) {
        const char *callee = arena_print(w->arena, "void @llvm.masked.%s.%s",
                                         is_whole ? "store" : "scatter", suffix);
        declare(w, arena_print(w->arena, "%s(%s, %s, i32, <%d x i1>)", callee, type, pointer_type,
                               at->lanes));
        write_line(w, "call %s(%s, %s %s, i32 %d, %s)", callee, typed(w, value), pointer_type,
                   pointer, alignment, typed(w, mask));
        return value;
    }
    const char *callee =
        arena_print(w->arena, "%s @llvm.masked.%s.%s", type, is_whole ? "load" : "gather", suffix);
    declare(w, arena_print(w->arena, "%s(%s, i32, <%d x i1>, %s)", callee, pointer_type, at->lanes,
                           type));
    return write_value(w, at->dtype, at->lanes, "call %s(%s %s, i32 %d, %s, %s zeroinitializer)",
                       callee, pointer_type, pointer, alignment, typed(w, mask), type);
}

static Register plain_load(Writer *w, DType dtype, int lanes, const char *pointer) {
    return write_value(w, dtype, lanes, "load %s, ptr %s, align %d", type_text(w, dtype, lanes),
                       pointer, dtype_size(dtype));
}

static void plain_store(Writer *w, Register value, const char *pointer) {
    write_line(w, "store %s, ptr %s, align %d", typed(w, value), pointer, dtype_size(value.dtype));
}

// Where the guard is false the load reads a block of zeros, which needs no branch and no mask.
static Register whole_load(Writer *w, const Location *at) {
    const char *pointer = pointer_to(w, at, at->offset);
    if (at->guard.name)
        pointer = write_named(w, "select i1 %s, ptr %s, ptr @nothing", at->guard.name, pointer);
    return plain_load(w, at->dtype, at->lanes, pointer);
}

// Reads `stride` whole vectors, and picks the lanes out of them. The last vector starts early, so
// that it ends at the last lane's element and reads nothing past the tensor.
static Register shuffled_load(Writer *w, const Location *at) {
    int stride = (int)at->known_stride;
    int lanes = at->lanes;
    Register result = {0};
    for (int part = 0; part < stride; part++) {
        int start = part < stride - 1 ? part * lanes : (lanes - 1) * stride + 1 - lanes;
        Register offset = write_index(w, "add", at->offset, index_of(w, start));
        Register loaded = plain_load(w, at->dtype, lanes, pointer_to(w, at, offset));
        int picks[MAX_LANES];
        for (int lane = 0; lane < lanes; lane++) {
            int within = lane * stride - start;
            picks[lane] = within >= 0 && within < lanes ? lanes + within : lane;
        }
        result = shuffle(w, part ? result : loaded, loaded, picks, lanes);
    }
    return result;
}

static Register reversed(Writer *w, Register vector) {
    int picks[MAX_LANES];
    for (int lane = 0; lane < vector.lanes; lane++)
        picks[lane] = vector.lanes - 1 - lane;
    return shuffle(w, vector, vector, picks, vector.lanes);
}

static Register reversed_load(Writer *w, const Location *at) {
    Location forwards = *at;
    forwards.offset = write_index(w, "sub", at->offset, index_of(w, at->lanes - 1));
    forwards.known_stride = 1;
    if (!at->mask.name)
        return reversed(w, whole_load(w, &forwards));
    forwards.mask = reversed(w, at->mask);
    return reversed(w, masked_access(w, &forwards, (Register){0}));
}

static Register load_lane_by_lane(Writer *w, const Location *at) {
    Register result = {"poison", at->dtype, at->lanes};
    for (int lane = 0; lane < at->lanes; lane++) {
        Register element = plain_load(w, at->dtype, SCALAR, lane_pointer(w, at, lane));
        result = write_value(w, at->dtype, at->lanes, "insertelement %s, %s, i64 %d",
                             typed(w, result), typed(w, element), lane);
    }
    return result;
}

static Register load_stored(Writer *w, const Location *at) {
    if (!at->lanes || (has_stride(at, 1, 1) && !at->mask.name))
        return whole_load(w, at);
    if (has_stride(at, -1, -1))
        return reversed_load(w, at);
    if (at->mask.name || at->guard.name || at->shift.name)
        return masked_access(w, at, (Register){0});
    if (has_stride(at, 2, MAX_SHUFFLED_STRIDE) && at->known_stride <= at->lanes)
        return shuffled_load(w, at);
    return load_lane_by_lane(w, at);
}

Register write_load(Writer *w, Location at) {
    DType dtype = at.dtype;
    at.dtype = stored_dtype(dtype);
    return write_cast(w, dtype, load_stored(w, &at));
}

// Spreads the lanes out to their places, and masks off the elements between. Only with AVX-512 is
// such a store fast, and there for every dtype.
static bool can_spread(const Writer *w, const Location *at) {
    return w->machine->vector_bytes == 64 && has_stride(at, 2, MAX_SHUFFLED_STRIDE) &&
           !at->guard.name && at->lanes * MAX_SHUFFLED_STRIDE <= MAX_LANES;
}

static void spread_store(Writer *w, const Location *at, Register value) {
    int lanes = at->lanes * (at->known_stride > 2 ? MAX_SHUFFLED_STRIDE : 2);
    int picks[MAX_LANES];
    int is_stored[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        picks[lane] = (int)min_int(lane / at->known_stride, at->lanes - 1);
        is_stored[lane] = lane == picks[lane] * at->known_stride;
    }
    Location spread = location_at(at->base, at->dtype, lanes, at->offset);
    spread.mask = (Register){vector_literal(w, "i1", is_stored, lanes), TENON_BOOL, lanes};
    masked_access(w, &spread, shuffle(w, value, value, picks, lanes));
}

void write_store(Writer *w, Location at, Register value) {
    at.dtype = stored_dtype(at.dtype);
    value = splat(w, write_cast(w, at.dtype, value), at.lanes);
    if (at.mask.name || at.shift.name) {
        masked_access(w, &at, value);
    } else if (!at.lanes || has_stride(&at, 1, 1)) {
        plain_store(w, value, pointer_to(w, &at, at.offset));
    } else if (can_spread(w, &at)) {
        spread_store(w, &at, value);
    } else {
        for (int lane = 0; lane < at.lanes; lane++) {
            Register element = write_value(w, at.dtype, SCALAR, "extractelement %s, i64 %d",
                                           typed(w, value), lane);
            plain_store(w, element, lane_pointer(w, &at, lane));
        }
    }
}

static void prefetch(Writer *w, const char *pointer, int64_t bytes, int locality) {
    declare(w, "void @llvm.prefetch.p0(ptr, i32, i32, i32)");
    for (int line = 0; line < bytes; line += TENSOR_ALIGNMENT)
        write_line(w, "call void @llvm.prefetch.p0(ptr %s, i32 0, i32 %d, i32 1)",
                   write_named(w, "getelementptr i8, ptr %s, i64 %d", pointer, line), locality);
}

void write_prefetch(Writer *w, const char *pointer, int64_t bytes) {
    prefetch(w, pointer, bytes, 2);
}

void write_near_prefetch(Writer *w, const char *pointer, int64_t bytes) {
    prefetch(w, pointer, bytes, 3);
}
