// Values at run time, which tenon.h calls tenon_value. A Datum is a number or a reference to a
// counted object. Counts are not atomic, so only immortal objects, the constants in a Graph's
// arena, are shared between threads. A zeroed Datum is None.
#pragma once

#include "base/arena.h"
#include "base/datum/device.h"
#include "base/datum/layout.h"
#include "base/element/dtype.h"
#include "base/status.h"

typedef tenon_kind Kind;
typedef struct tenon_value Datum;

enum { IMMORTAL = -1 };

// The start of every object. An opaque value is nothing more.
typedef struct Object {
    int references;
    void *handle;
    tenon_release_fn release;
} Object;

typedef struct StringObject {
    Object object;
    size_t length;
    char text[]; // ends in a NUL
} StringObject;

typedef struct ListObject {
    Object object;
    Datum *items;
    int count;
    int capacity;
} ListObject;

typedef struct TensorObject {
    Object object;
    struct TensorObject *base; // for a view: the tensor that keeps the memory alive
    void *owned;               // to free with this object
    void (*free_owned)(void *owned);
    char *data;
    const char *original; // of a constant that was copied to a GPU: its data on the CPU; or NULL
    Device device;
    DType dtype;
    bool written;
    _Atomic uint32_t bounds; // see constant_bounds
    Layout layout;
} TensorObject;

struct tenon_value {
    Kind kind;
    union {
        Scalar scalar; // .truth, .i64 or .f64
        Object *object;
        StringObject *string;
        ListObject *list; // tuples too, and dicts: a key, its value, the next key, and so on
        TensorObject *tensor;
    };
};

static inline bool kind_is_number(Kind kind) {
    return kind == TENON_KIND_BOOL || kind == TENON_KIND_INT || kind == TENON_KIND_FLOAT;
}

static inline bool kind_is_sequence(Kind kind) {
    return kind == TENON_KIND_LIST || kind == TENON_KIND_TUPLE;
}

// A complex number is held like a tuple of two floats.
static inline bool kind_has_items(Kind kind) {
    return kind_is_sequence(kind) || kind == TENON_KIND_DICT || kind == TENON_KIND_COMPLEX;
}

// The tensor that keeps this one's memory alive.
static inline TensorObject *tensor_owner(TensorObject *tensor) {
    return tensor->base ? tensor->base : tensor;
}

// From the first element of a tensor to just past its last.
static inline size_t span_bytes(DType dtype, const Layout *layout) {
    return (size_t)(layout_span(layout) * dtype_size(dtype));
}

// Whether a tensor's memory, or a list, belongs to a Graph, and so must not be written.
static inline bool datum_is_constant(const Datum *datum) {
    bool is_tensor = datum->kind == TENON_KIND_TENSOR;
    return (is_tensor ? &tensor_owner(datum->tensor)->object : datum->object)->references ==
           IMMORTAL;
}

// ---- Assignment. A call does a dozen, and most free nothing, so that case is inline ----

static inline bool datum_is_counted(const Datum *datum) {
    return datum->kind >= TENON_KIND_STRING && datum->object->references != IMMORTAL;
}

// Gives up a reference, and frees whatever that was the last to.
void datum_drop(Datum datum);

// Takes over the reference that `datum` has. Dropping the old value may call the host's release
// function, which may look at `place`. So the new value is put there first.
static inline void datum_replace(Datum *place, Datum datum) {
    Datum old = {place->kind, .object = place->object};
    place->kind = datum.kind;
    place->scalar = datum.scalar;
    if (!datum_is_counted(&old))
        return;
    if (old.object->references > 1)
        old.object->references--;
    else
        datum_drop(old);
}

static inline void datum_assign(Datum *place, const Datum *other) {
    if (datum_is_counted(other))
        other->object->references++;
    datum_replace(place, (Datum){other->kind, .scalar = other->scalar});
}

static inline void datum_clear(Datum *place) {
    datum_replace(place, (Datum){0});
}

// "int", "Tensor"
const char *kind_name(Kind kind);
// bool, int64 or float64.
DType kind_dtype(Kind number);
Kind dtype_kind(DType dtype);

// Constants, which live as long as the arena. Items start as None; elements start as zero.
Datum datum_constant_string(Arena *arena, const char *text, size_t length);
Datum datum_constant_sequence(Arena *arena, Kind kind, int count);
Datum datum_constant_tensor(Arena *arena, DType dtype, const Layout *layout);
// A constant with the memory and handle of a tensor that the caller keeps alive.
Datum datum_constant_alias(Arena *arena, const TensorObject *tensor);

// A tensor that has no data yet, for an allocator to complete.
Status datum_set_unplaced(Datum *value, DType dtype, int rank, const int64_t *sizes,
                          const int64_t *strides);
// Sets `view` to a tensor in the memory of `of`, starting `offset` elements after it.
Status datum_set_view(Datum *view, TensorObject *of, const Layout *layout, int64_t offset);
// The same with another dtype, in whose elements `offset` counts.
Status datum_set_view_as(Datum *view, TensorObject *of, DType dtype, const Layout *layout,
                         int64_t offset);
// Gives a tensor other sizes, strides and data, in place, so every holder of it sees the change.
Status datum_move_tensor(TensorObject *tensor, int rank, const int64_t *sizes,
                         const int64_t *strides, void *data);
// A list, tuple or dict whose ListObject has `count` Nones.
Status datum_set_container(Datum *value, Kind kind, size_t count);
Status datum_append(ListObject *list, const Datum *item);

// The tensors are on the CPU, have the same sizes, and do not overlap. Elements are converted.
void tensor_copy_elements(const TensorObject *to, const TensorObject *from);
// Sets `to` to a new tensor with the layout and the elements of one that is no view.
typedef Status (*Cloner)(void *context, Datum *to, const TensorObject *from);
// Copies tensors and containers, and keeps shared what was shared. `to` may be `from`.
Status datum_deep_copy(Datum *to, const Datum *from, Cloner clone, void *context);

typedef struct IntegerBounds {
    double least;
    double greatest;
} IntegerBounds;

// Of the integers from a constant's first element to its last. One that does not fit in 16 bits
// is given as an infinity. They are read only the first time.
IntegerBounds constant_bounds(TensorObject *constant);
