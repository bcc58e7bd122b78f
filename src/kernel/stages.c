#include "kernel/stages.h"

static int buffer_of(const Kernel *k, const Instr *instr) {
    return k->accesses.items[instr->index].buffer;
}

static int *find_depths(Arena *arena, const Kernel *k, int *deepest) {
    int *depth = NEW(arena, int, k->instrs.count);
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (instr->operands[i] != NONE && depth[instr->operands[i]] > depth[ref])
                depth[ref] = depth[instr->operands[i]];
        depth[ref] += instr->kind == INSTR_REDUCE && !k->is_ordered;
        if (depth[ref] > *deepest)
            *deepest = depth[ref];
    }
    return depth;
}

// Stages stand by depth, and within a depth the one without inner axes stands last.
static Stage *stage_for(Arena *arena, Stages *stages, int depth, AxisSet over) {
    EACH (Stage, stage, stages->list)
        if (stage->depth == depth && stage->over == over)
            return stage;
    PUSH(arena, stages->list, (Stage){0});
    Stage *stage = &stages->list.items[stages->list.count - 1];
    for (; stage > stages->list.items; stage--) {
        if (stage[-1].depth < depth || (stage[-1].depth == depth && stage[-1].over))
            break;
        stage[0] = stage[-1];
    }
    *stage = (Stage){.over = over, .depth = depth};
    return stage;
}

Stages kernel_stages(Arena *arena, const Kernel *k) {
    int deepest = 0;
    Stages stages = {.depth = find_depths(arena, k, &deepest)};
    bool *loaded = NEW(arena, bool, k->buffers.count);
    EACH (const Instr, instr, k->instrs)
        if (instr->kind == INSTR_LOAD)
            loaded[buffer_of(k, instr)] = true;

    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        int depth = stages.depth[ref];
        if (instr->kind == INSTR_REDUCE)
            depth -= !k->is_ordered;
        else if (instr->kind != INSTR_STORE)
            continue;
        else if (!instr->over || loaded[buffer_of(k, instr)])
            depth = deepest; // a store in place must wait until nothing reads the old value
        Stage *stage = stage_for(arena, &stages, depth, instr->over);
        PUSH(arena, stage->effects, ref);
    }
    return stages;
}

void kernel_mark_operands(const Kernel *k, bool *marked, const bool *given) {
    for (Ref ref = k->instrs.count - 1; ref >= 0; ref--) {
        const Instr *instr = kernel_instr(k, ref);
        if (!marked[ref])
            continue;
        for (int i = 0; i < MAX_OPERANDS; i++) {
            Ref operand = instr->operands[i];
            if (operand != NONE && !(given && given[operand]) &&
                kernel_instr(k, operand)->kind != INSTR_REDUCE)
                marked[operand] = true;
        }
    }
}
