// A group: the stores that one kernel will do, and the loops that it needs for them.
//
// It starts as one flat loop, say v < 1536. An index that uses the digit v / 32 (index.h) *cuts*
// the loop at 32, and the stretches between cuts become the kernel's axes: here v / 32 < 48 and
// v % 32 < 32. Cuts at 32 and 48 do not *agree*, because neither divides the other. Only the first
// is then made, and the kernel finds the other digit by dividing at run time.
//
// If the group computes a reduction, the digits that number its results are the group's *rows*.
// They become the outer axes, and the other digits inner ones.
#pragma once

#include "fuse/index.h"
#include "fuse/tuning.h"
#include "prim/policy.h"

// Why a primitive is stored, rather than computed again wherever it is used.
#define FOR_REASONS(X)                                                                             \
    X(RESULT, "is a result")                                                                       \
    X(WRITE, "is written in place")                                                                \
    X(CHECK, "is checked for errors")                                                              \
    X(REPEATED, "costs more to repeat than to store")                                              \
    X(REDUCTION, "is a reduction that its users cannot finish row by row")                         \
    X(CONTRACTION, "is a product, or follows one, that its users cannot compute tile by tile")     \
    X(FACTOR, "is read many times by a product")                                                   \
    X(SCAN, "is a running total")                                                                  \
    X(FOLDED, "is the same in every call")                                                         \
    X(PIECES, "is cheaper to fill piece by piece")                                                 \
    X(MISALIGNED, "does not line up with its user's loops")                                        \
    X(OVERWRITTEN, "is read before a write overwrites it")                                         \
    X(LIMITED, "is watched for values that a shortcut cannot take")                                \
    X(LOOKUP, "goes to or comes from a table that may be packed")                                  \
    X(FULL, "would make its user's kernel too large")                                              \
    X(UNFUSED, "is not fused, because fusion is off")

#define REASON_ENUMERATOR(name, text) REASON_##name,
typedef enum Reason { FOR_REASONS(REASON_ENUMERATOR) REASON_NONE } Reason;
#undef REASON_ENUMERATOR

const char *reason_text(Reason reason);

// Element `from` of `value` goes to element `to` of the buffer of `owner`.
typedef struct Store {
    Prim owner;
    Prim value;
    Index from;
    Index to;
    Reason reason;
    bool is_guarded; // by element `from` of the guard of its owner, which is an update
} Store;

// A loop is split where its variable is divided by `at`.
typedef struct Cut {
    int64_t symbol;
    int64_t at;
} Cut;

// Only plain groups merge with others.
typedef enum GroupKind {
    GROUP_PLAIN,
    GROUP_CONTRACTION, // each point is one sum of products, and pointwise work on it
    GROUP_LOOKUP,      // it copies rows of a table, and does nothing else
    GROUP_ORDERED      // a scan or a scatter, whose rows run one point after another
} GroupKind;

typedef struct Group {
    GroupKind kind;
    Device device;
    bool is_prologue; // it runs once, when the plan is made, and stores one frozen primitive
    int64_t count;    // the extent of its loop
    // A group's level is above that of every group that reads what it stores. So higher levels run
    // earlier, and groups of one level do not depend on each other.
    int level;
    int merged_into; // another group, or NONE
    ARRAY(Store) stores;
    // Which digits of the loop are outer axes. Without `has_rows`, all are.
    bool has_rows;
    RowSplit rows;
    // The cuts of a loop each divide the next. Every loop has one at 1.
    ARRAY(Cut) cuts;
    int size; // about how many primitives it computes: see compute_in_group
    // A read must run before a write that overwrites its memory, and update.c may change a group's
    // level to arrange that. These two say in which direction the level is no longer free.
    bool has_followers; // something must run after it, so its level cannot fall
    bool has_leaders;   // something must run before it, so its level cannot rise
} Group;

// Cuts the loops at the digits that `at` uses, as far as they agree with earlier cuts.
void group_cut(Indices *x, Group *group, Index at);

// Whether the group would have to divide, for each element, to find `at`.
bool group_must_divide(const Indices *x, const Group *group, Index at);

// Whether a value needed at `at` could be computed once for each outer point, as a reduction must.
bool group_can_use_rows(Indices *x, const Group *group, Index at, RowSplit *split);
void group_use_rows(Indices *x, Group *group, const RowSplit *split);

// Whether a term is a digit of the group's loop that lies among its outer axes.
bool group_has_outer_digit(const Indices *x, const Group *group, const Term *digit);

// The variable over which the group runs a reduction of this length. If the group's own loop has
// just that many points in each row, those are used. Then softmax's sum and its division meet each
// exponential at the same index, and share it. Otherwise the reduction gets a loop of its own.
Index group_reduction_loop(Indices *x, const Group *group, int64_t length);
bool group_has_room_for_reduction(Indices *x, const Group *group, int64_t length);

// Whether `at` meets each of `count` elements at just one point of the group's loop.
bool group_meets_once(const Indices *x, const Group *group, Index at, int64_t count);

// The group computes a primitive of `count` elements at `at`. It can store it too if it meets each
// element just once, in the order of memory. That may hold only for one choice of the group's rows,
// which is then left in `split`.
bool group_can_store(Indices *x, const Group *group, Index at, int64_t count, RowSplit *split);

// Whether one loop nest serves both groups about as well as their own.
bool group_can_merge(Indices *x, const Group *a, const Group *b);
void group_absorb(Indices *x, Group *group, const Group *other);
