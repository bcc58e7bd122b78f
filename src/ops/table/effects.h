// What an operator does to its operands besides reading them: which it writes, and which share
// memory with a result. The marks in the rows' schemas say so (table.h). This reads them before
// tracing, when no value is known, for the passes and the readers of files.
#pragma once

#include "graph/graph.h"

// Each is what may happen, not what must. A container is a list, a tuple or a dict. In a schema,
// the mark for EFFECT_ITEMS_ALIASED is `items_aliased`, and so on.
typedef enum Effect {
    // A result is the operand or a view of it (`reshape`, `to`), or is so of one of its items
    // (`pop`, `einsum`).
    EFFECT_ALIASED = 1 << 0,
    EFFECT_ITEMS_ALIASED = 1 << 1,
    // A result is a new container that holds the operand or views of it (`split`), or does so for
    // its items (`sorted`, `meshgrid`). Two operators cross a level: `items` puts the items into
    // pairs, and `dict` takes them out of pairs.
    EFFECT_COLLECTED = 1 << 2,
    EFFECT_ITEMS_COLLECTED = 1 << 3,
    // The operand is put into the first operand (`append`), or its items are (`extend`).
    EFFECT_INSERTED = 1 << 4,
    EFFECT_ITEMS_INSERTED = 1 << 5,
    // A tensor's elements, sizes or strides change.
    EFFECT_WRITTEN = 1 << 6,
    // The same for running statistics. It is left out of an answer if the operand `training` or
    // `use_input_stats` is known to be false.
    EFFECT_WRITTEN_IN_TRAINING = 1 << 7,
    // A container gains, loses or reorders items. The items themselves stay as they are.
    EFFECT_EDITED = 1 << 8,
    // The tensors in a list are written (`_fused_adam_`).
    EFFECT_ITEMS_WRITTEN = 1 << 9,

    EFFECTS_THAT_SHARE =
        EFFECT_ALIASED | EFFECT_ITEMS_ALIASED | EFFECT_COLLECTED | EFFECT_ITEMS_COLLECTED,
    EFFECTS_THAT_WRITE = EFFECT_WRITTEN | EFFECT_WRITTEN_IN_TRAINING | EFFECT_ITEMS_WRITTEN,
    EFFECTS_THAT_CHANGE = EFFECTS_THAT_WRITE | EFFECT_EDITED
} Effect;

#define ANY_KIND (~0U)

// What a caller knows of one operand. The less that is, the more rows fit, and the answer is the
// union of theirs.
typedef struct KnownOperand {
    unsigned kinds;      // `1U << kind` for each Kind that it may have, or ANY_KIND
    const char *keyword; // NULL if it is given by position. Those operands come first.
    bool is_false;       // for certain
} KnownOperand;

// Remembers the rows of each name, since finding them takes a search of the whole table. Start one
// as `RowFinder finder = {.arena = arena}`. Answers live in that arena.
typedef struct RowFinder {
    Arena *arena;
    Table places; // in `found`, by name
    ARRAY(const struct Overloads *) found;
} RowFinder;

// A set of Effects for each operand of an operator such as "aten::add_".
//
// NULL means that the table does not know: the name has no row, or no row takes such operands, as
// with `out=`. Then ask the host's schema or the C registration, and assume writes if nobody knows.
// Where PyTorch's schema for an operator that Tenon cannot run leaves an effect out, the table has
// a row all the same (host_rows.c).
const unsigned *operator_effects(RowFinder *finder, const char *name, const KnownOperand *operands,
                                 int count);

// The Kinds that a value of this type may have. A bool may stand for an int, and either for a
// float.
unsigned kinds_of_type(const Type *type);
// What a node's inputs are, from their types, constants and keywords.
const KnownOperand *node_operands(Arena *arena, const Graph *graph, const Node *node);
// Why no row that has a lowering could take the node, whatever its variables hold; or NULL.
const char *node_refusal(RowFinder *finder, const Graph *graph, const Node *node);
// The variable that the node gives to a parameter with one of these names, such as " p dropout ".
// NONE if it gives none, or has no row.
int node_operand_named(RowFinder *finder, const Graph *graph, const Node *node, const char *names);
// operator_effects for the node's operands.
const unsigned *node_effects(RowFinder *finder, const Graph *graph, const Node *node);
