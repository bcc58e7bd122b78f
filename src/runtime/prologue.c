// Nothing is computed until a launch asks for it, and then only if no other plan holds it.
#include "runtime/prologue.h"

#include <stdlib.h>

// One of its kernels.
typedef struct Fold {
    Lowered lowered;
    Widened widened;
    const Variant *variant; // NULL until it has been asked for
} Fold;

struct Prologue {
    Arena *arena;
    PlanRequest *request;
    const Builder *builder;
    Partition *partition;
    const PrimGraph *g;
    Plan *plan;
    Fold *folds;      // by group
    int64_t *recipes; // by primitive, for those that are kept and all that they are made from
};

// ---- Kernels ----

static const Fold *fold_of(Prologue *p, int group) {
    Fold *fold = &p->folds[group];
    if (!fold->variant) {
        fold->lowered = lower_group(p->arena, p->partition, p->partition->prologue.items[group]);
        fold->widened = widen_at_site(p->arena, &p->request->widener, p->g, &fold->lowered);
        fold->variant = variant_for(&p->request->variants, NULL, fold->widened.kernel, "prologue");
    }
    return fold;
}

// ---- Keys ----

static const void *address_of_input(const Prologue *p, const PrimNode *input) {
    return p->builder->sources.items[input->source].constant->tensor->data;
}

// The plan's list is a stack, so that a failure at any point releases everything.
static Constant *hold(Prologue *p, const Text *key, size_t bytes, bool *is_new) {
    return constant_hold(&p->plan->arena, &p->plan->constants, text_bytes(key), bytes, is_new);
}

// A number for how a primitive is made, which holds in any graph of the family. It is that of an
// empty constant. An input is its address: whoever holds a constant also keeps the memory that it
// was made from alive.
static int64_t recipe_of(Prologue *p, const PrimNode *node, Text *key) {
    key->length = 0;
    text_append(key, "R", 1);
    text_append(key, &p->request->family->serial, sizeof(int64_t));
    text_append(key, &node->limit, sizeof node->limit);
    prim_describe(node, key);
    if (node->kind == PRIM_INPUT)
        text_append(key, &(uintptr_t){(uintptr_t)address_of_input(p, node)}, sizeof(uintptr_t));
    for (int i = 0; i < node->operand_count; i++)
        text_append(key, &p->recipes[node->operands[i]], sizeof(int64_t));
    bool is_new;
    Constant *recipe = hold(p, key, 0, &is_new);
    if (is_new)
        constant_publish(recipe);
    return recipe->number;
}

static void find_recipes(Prologue *p) {
    int count = p->g->nodes.count;
    bool *is_needed = arena_copy(p->arena, p->partition->is_kept, (size_t)count * sizeof(bool));
    for (Prim prim = count - 1; prim >= 0; prim--)
        for (int i = 0; is_needed[prim] && i < prim_node(p->g, prim)->operand_count; i++)
            is_needed[prim_node(p->g, prim)->operands[i]] = true;
    Text key = {.arena = p->arena};
    p->recipes = NEW(p->arena, int64_t, count);
    for (Prim prim = 0; prim < count; prim++)
        if (is_needed[prim])
            p->recipes[prim] = recipe_of(p, prim_node(p->g, prim), &key);
}

Prologue *prologue_create(Arena *arena, PlanRequest *request, const Builder *builder,
                          Partition *partition, Plan *plan) {
    Prologue *p = NEW(arena, Prologue, 1);
    *p = (Prologue){arena,
                    request,
                    builder,
                    partition,
                    partition->indices.g,
                    plan,
                    .folds = NEW(arena, Fold, partition->prologue.count)};
    for (int group = 0; request->prepares_whole_prologue && group < partition->prologue.count;
         group++)
        fold_of(p, group);
    find_recipes(p);
    return p;
}

static Text key_of(const Prologue *p, Prim prim) {
    Text key = {.arena = p->arena};
    text_append(&key, "V", 1);
    text_append(&key, &p->recipes[prim], sizeof(int64_t));
    return key;
}

// ---- Folding ----

// A value that no plan holds, and the kernels that store it.
typedef struct Missing {
    Prim prim;
    Constant *constant;
    ARRAY(const Fold *) folds;
} Missing;

// What one value needs. A chain of values may be too long to follow by recursion.
typedef struct Folding {
    Table held; // by primitive: its place among the plan's constants
    ARRAY(Missing) missing;
} Folding;

static void *moved(const Prologue *p, const void *base, Binding binding) {
    int64_t bytes = binding.offset * dtype_size(prim_dtype(p->g, binding.prim));
    return (void *)((uintptr_t)base + (uintptr_t)bytes);
}

// Where the value is, or will be once all that is missing has been computed.
static const void *find_value(Prologue *p, Folding *f, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    if (node->kind == PRIM_INPUT)
        return address_of_input(p, node);
    int *held = table_place(p->arena, &f->held, &prim, sizeof prim);
    if (*held == NONE) {
        *held = p->plan->constants.count;
        Text key = key_of(p, prim);
        bool is_new;
        Constant *constant =
            hold(p, &key, (size_t)(node->count * dtype_size(node->dtype)), &is_new);
        if (is_new)
            PUSH(p->arena, f->missing, (Missing){prim, .constant = constant});
    }
    return p->plan->constants.items[*held]->data;
}

static void find_kernels(Prologue *p, Folding *f, int missing) {
    for (int i = 0; i < p->partition->prologue.count; i++) {
        const Group *group = p->partition->prologue.items[i];
        if (group->stores.items[0].owner != f->missing.items[missing].prim)
            continue;
        const Fold *fold = fold_of(p, i);
        PUSH(p->arena, f->missing.items[missing].folds, fold);
        EACH (const Binding, binding, fold->lowered.buffers)
            find_value(p, f, binding->prim);
    }
}

static void run_kernel(Prologue *p, Folding *f, const Fold *fold) {
    const Lowered *lowered = &fold->lowered;
    Argument *arguments = NEW(p->arena, Argument, kernel_argument_count(fold->widened.kernel));
    Argument *argument = arguments;
    EACH (const Binding, binding, lowered->buffers)
        (argument++)->pointer = moved(p, find_value(p, f, binding->prim), *binding);
    EACH (const Prim, scalar, lowered->scalars)
        (argument++)->scalar = prim_node(p->g, *scalar)->value;
    EACH (const Scalar, number, fold->widened.arguments)
        (argument++)->scalar = *number;
    must(variant_launch(fold->variant, arguments));
}

static int compare_missing(const void *a, const void *b) {
    return ((const Missing *)a)->prim - ((const Missing *)b)->prim;
}

static const void *value_of(Prologue *p, Prim prim, bool *is_new) {
    Folding f = {0};
    const void *value = find_value(p, &f, prim);
    *is_new = f.missing.count > 0;
    for (int i = 0; i < f.missing.count; i++)
        find_kernels(p, &f, i);
    variants_finish(&p->request->variants);
    // Operands come before their users.
    if (f.missing.count)
        qsort(f.missing.items, (size_t)f.missing.count, sizeof(Missing), compare_missing);
    EACH (const Missing, missing, f.missing) {
        for (int i = 0; i < missing->folds.count; i++)
            run_kernel(p, &f, missing->folds.items[i]);
        // So whatever is in the pool, or was packed from it, is within its limit.
        const PrimNode *node = prim_node(p->g, missing->prim);
        if (node->limit)
            must(watch_check(watch_of(node), missing->constant->data));
        constant_publish(missing->constant);
    }
    return value;
}

static void charge_to_plan(const Prologue *p, const Constant *constant) {
    p->plan->bytes += p->request->is_first ? 0 : constant->bytes;
}

const void *prologue_value(Prologue *prologue, Prim prim) {
    int held = prologue->plan->constants.count;
    bool is_new;
    const void *value = value_of(prologue, prim, &is_new);
    constants_release(&prologue->plan->constants, held + 1);
    if (is_new)
        charge_to_plan(prologue, prologue->plan->constants.items[held]);
    return value;
}

const void *prologue_packed(Prologue *prologue, Binding binding, const CpuCode *code) {
    int held = prologue->plan->constants.count;
    Text key = key_of(prologue, binding.prim);
    text_append(&key, &binding.offset, sizeof binding.offset);
    cpu_describe_packing(code, &key);
    bool is_new;
    Constant *packed = hold(prologue, &key, cpu_packing(code).bytes, &is_new);
    if (is_new) {
        const void *value = moved(prologue, value_of(prologue, binding.prim, &is_new), binding);
        cpu_pack(prologue->arena, code, value, packed->data);
        constant_publish(packed);
        charge_to_plan(prologue, packed);
    }
    constants_release(&prologue->plan->constants, held + 1);
    return packed->data;
}
