// An effect goes in the earliest stage at which every reduction that it needs has finished.
#include "kernel/stages.h"

static int buffer_of(const Kernel *k, const Instr *instr) {
    return k->accesses.items[instr->index].buffer;
}

static int *find_depths(Arena *arena, const Kernel *k, int *deepest) {
    int *depth = NEW(arena, int, k->instrs.count);
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        EACH_OPERAND (operand, instr)
            if (depth[*operand] > depth[ref])
                depth[ref] = depth[*operand];
        depth[ref] += instr->kind == INSTR_REDUCE && !k->is_ordered;
        if (depth[ref] > *deepest)
            *deepest = depth[ref];
    }
    return depth;
}

// Finds the stage, or inserts it. Stages are in order of depth, and within a depth the one without
// inner axes comes last.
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
        if (instr->kind == INSTR_REDUCE)
            PUSH(arena, stage->reductions, ref);
    }
    return stages;
}

bool *kernel_needed(Arena *arena, const Kernel *k, IntArray targets, const bool *given) {
    bool *needed = NEW(arena, bool, k->instrs.count);
    EACH (const Ref, target, targets)
        needed[*target] = true;
    for (Ref ref = k->instrs.count - 1; ref >= 0; ref--)
        if (needed[ref])
            EACH_OPERAND (operand, kernel_instr(k, ref))
                if (!(given && given[*operand]) && kernel_instr(k, *operand)->kind != INSTR_REDUCE)
                    needed[*operand] = true;
    return needed;
}
