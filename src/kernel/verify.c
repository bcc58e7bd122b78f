// Checks the rules of Kernel IR that targets rely on.
#include "kernel/kernel.h"

static bool is_absent_or(const Kernel *k, Ref ref, DType dtype) {
    return ref == NONE || kernel_dtype(k, ref) == dtype;
}

static bool apply_is_typed(const Kernel *k, const Instr *instr) {
    DType operands[MAX_ARITY];
    for (int i = 0; i < op_arity(instr->op); i++) {
        if (instr->operands[i] == NONE)
            return false;
        operands[i] = kernel_dtype(k, instr->operands[i]);
    }
    return op_accepts(instr->op, instr->dtype, operands);
}

static bool is_typed(const Kernel *k, const Instr *instr) {
    const Ref *operands = instr->operands;
    switch (instr->kind) {
    case INSTR_CONSTANT: return true;
    case INSTR_SCALAR:
        return instr->index < k->scalars.count && k->scalars.items[instr->index] == instr->dtype;
    case INSTR_SLOT: return instr->index < k->slots.count && instr->dtype == TENON_INT64;
    case INSTR_AXIS: return instr->index < k->axis_count && instr->dtype == TENON_INT64;
    case INSTR_APPLY: return apply_is_typed(k, instr);
    case INSTR_CALL:
        return apply_is_typed(k, instr) && is_absent_or(k, operands[WHEN], TENON_BOOL) &&
               is_absent_or(k, operands[OTHERWISE], instr->dtype);
    case INSTR_REDUCE:
        return instr->over && is_absent_or(k, operands[1], instr->dtype) &&
               !dtype_is_narrow_float(instr->dtype);
    case INSTR_LOAD:
    case INSTR_STORE:
        return is_absent_or(k, operands[VALUE], instr->dtype) &&
               is_absent_or(k, operands[SHIFT], TENON_INT64) &&
               is_absent_or(k, operands[GUARD], TENON_BOOL);
    }
    return false;
}

static const char *find_fault(const Kernel *k, Ref ref) {
    const Instr *instr = kernel_instr(k, ref);
    EACH_OPERAND (operand, instr)
        if (*operand >= ref)
            return "comes before its operand";
    if (dtype_is_complex(instr->dtype))
        return "is complex";
    if (!is_typed(k, instr))
        return "has operands of the wrong types";
    if (instr->kind == INSTR_REDUCE && instr->op == OP_FMA && instr->index < 1)
        return "is a contraction that does not say how long its runs are";
    if (instr->over & k->outer)
        return "runs over an outer axis";
    if (instr->kind == INSTR_REDUCE &&
        kernel_instr(k, instr->operands[VALUE])->axes & ~(k->outer | instr->over))
        return "reduces a value that varies with another reduction's axis";
    return NULL;
}

void kernel_verify(const Kernel *k) {
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const char *fault = find_fault(k, ref);
        if (fault)
            fail(TENON_ERROR_INVALID, "internal error: %%%d of a kernel %s", ref, fault);
    }
}
