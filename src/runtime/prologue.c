// Nothing is computed until a launch asks for it, and then only if the model's pool lacks it.
#include "runtime/prologue.h"

#include <stdlib.h>

struct Prologue {
    Arena *arena;
    const PlanRequest *request;
    const Builder *builder;
    Partition *partition;
    const PrimGraph *g;
    Plan *plan;
    int *recipes; // by primitive, for those that are kept and all that they are made from
};

static const void *address_of_input(const Prologue *p, const PrimNode *input) {
    return p->builder->sources.items[input->source].constant->tensor->data;
}

// A number for how a primitive is made, which holds in any graph that shares the pool. An input is
// its address. Whoever holds a constant also keeps the memory that it was made from alive.
static int recipe_of(const Prologue *p, const PrimNode *node, Text *bytes) {
    bytes->length = 0;
    prim_describe(node, bytes);
    if (node->kind == PRIM_INPUT)
        text_print(bytes, "%p", address_of_input(p, node));
    for (int i = 0; i < node->operand_count; i++)
        text_append(bytes, &p->recipes[node->operands[i]], sizeof(int));
    return constant_pool_number(p->request->constants, bytes);
}

static void find_recipes(Prologue *p) {
    int count = p->g->nodes.count;
    bool *is_needed = arena_copy(p->arena, p->partition->is_kept, (size_t)count * sizeof(bool));
    for (Prim prim = count - 1; prim >= 0; prim--)
        for (int i = 0; is_needed[prim] && i < prim_node(p->g, prim)->operand_count; i++)
            is_needed[prim_node(p->g, prim)->operands[i]] = true;
    Text bytes = {.arena = p->arena};
    p->recipes = NEW(p->arena, int, count);
    for (Prim prim = 0; prim < count; prim++)
        if (is_needed[prim])
            p->recipes[prim] = recipe_of(p, prim_node(p->g, prim), &bytes);
}

Prologue *prologue_create(Arena *arena, const PlanRequest *request, const Builder *builder,
                          Partition *partition, Plan *plan) {
    Prologue *p = NEW(arena, Prologue, 1);
    *p = (Prologue){arena, request, builder, partition, partition->indices.g, .plan = plan};
    find_recipes(p);
    return p;
}

static Text key_of(const Prologue *p, Prim prim) {
    Text key = {.arena = p->arena};
    text_append(&key, &p->recipes[prim], sizeof(int));
    return key;
}

// ---- Holding constants ----

// The plan's list is a stack, so that a failure at any point releases everything.
static Constant *hold(Prologue *p, const Text *key, size_t bytes, bool *is_new) {
    Constants *held = &p->plan->constants;
    PUSH(&p->plan->arena, *held, NULL);
    Constant *constant = constant_find(p->request->constants, key);
    *is_new = !constant;
    if (*is_new)
        constant = constant_create(p->request->constants, key, bytes);
    return held->items[held->count - 1] = constant;
}

static void release_down_to(Prologue *p, int count) {
    while (p->plan->constants.count > count)
        constant_release(p->plan->constants.items[--p->plan->constants.count]);
}

// ---- Folding ----

// A value that the pool lacks, and the kernels that store it.
typedef struct Missing {
    Prim prim;
    Constant *constant;
    ARRAY(Lowered) kernels;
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
    return constant_data(p->plan->constants.items[*held]);
}

static void find_kernels(Prologue *p, Folding *f, int missing) {
    for (int i = 0; i < p->partition->prologue.count; i++) {
        const Group *group = p->partition->prologue.items[i];
        if (group->stores.items[0].owner != f->missing.items[missing].prim)
            continue;
        Lowered lowered = lower_group(p->arena, p->partition, group);
        PUSH(p->arena, f->missing.items[missing].kernels, lowered);
        EACH (const Binding, binding, lowered.buffers)
            find_value(p, f, binding->prim);
    }
}

static void run_kernel(Prologue *p, Folding *f, const Lowered *lowered) {
    Argument *arguments = NEW(p->arena, Argument, kernel_argument_count(lowered->kernel));
    Argument *argument = arguments;
    EACH (const Binding, binding, lowered->buffers)
        (argument++)->pointer = moved(p, find_value(p, f, binding->prim), *binding);
    EACH (const Prim, scalar, lowered->scalars)
        (argument++)->scalar = prim_node(p->g, *scalar)->value;
    VariantRequest request = {"prologue", p->request->interpret, p->request->strict};
    must(variant_launch(variant_for(p->arena, lowered->kernel, &request), arguments));
}

static int compare_missing(const void *a, const void *b) {
    return ((const Missing *)a)->prim - ((const Missing *)b)->prim;
}

static const void *value_of(Prologue *p, Prim prim) {
    Folding f = {0};
    const void *value = find_value(p, &f, prim);
    for (int i = 0; i < f.missing.count; i++)
        find_kernels(p, &f, i);
    // Operands come before their users.
    if (f.missing.count)
        qsort(f.missing.items, (size_t)f.missing.count, sizeof(Missing), compare_missing);
    EACH (const Missing, missing, f.missing) {
        EACH (const Lowered, lowered, missing->kernels)
            run_kernel(p, &f, lowered);
        constant_publish(missing->constant);
    }
    return value;
}

const void *prologue_value(Prologue *prologue, Prim prim) {
    int held = prologue->plan->constants.count;
    const void *value = value_of(prologue, prim);
    release_down_to(prologue, held + 1);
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
        const void *value = moved(prologue, value_of(prologue, binding.prim), binding);
        cpu_pack(prologue->arena, code, value, constant_data(packed));
        constant_publish(packed);
    }
    release_down_to(prologue, held + 1);
    return constant_data(packed);
}
