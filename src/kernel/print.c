// Kernel IR as text. Axes are i0, i1, ...; buffers b0, b1, ...; scalar arguments s0, s1, ...
// A pinned slot shows its value, and one that is passed at run time shows as $number.
#include "kernel/kernel.h"

#include <inttypes.h>

static void print_slot(const Kernel *k, int slot, Text *text) {
    if (k->slots.items[slot].pinned)
        text_print(text, "%" PRId64, k->slots.items[slot].value);
    else
        text_print(text, "$%d", slot);
}

static void print_operand(const Kernel *k, Ref ref, Text *text) {
    const Instr *instr = kernel_instr(k, ref);
    if (instr->kind == INSTR_CONSTANT)
        text_print_scalar(text, instr->dtype, instr->constant);
    else
        text_print(text, "%%%d", ref);
}

static void print_operands(const Kernel *k, const Ref *operands, int count, Text *text) {
    for (int i = 0; i < count; i++) {
        text_print(text, "%s", i ? ", " : " ");
        print_operand(k, operands[i], text);
    }
}

static void print_access(const Kernel *k, const Instr *instr, Text *text) {
    const Access *access = &k->accesses.items[instr->index];
    const char *plus = "";
    text_print(text, "%s%sb%d[", access->is_frozen ? "frozen " : "",
               fit_nibbles(access->fit) ? "4-bit " : "", access->buffer);
    for (int axis = 0; axis < k->axis_count; axis++) {
        if (access->strides[axis] == SLOT_ZERO)
            continue;
        text_print(text, "%si%d", plus, axis);
        if (access->strides[axis] != SLOT_ONE) {
            text_print(text, " * ");
            print_slot(k, access->strides[axis], text);
        }
        plus = " + ";
    }
    if (instr->operands[SHIFT] != NONE) {
        text_print(text, "%s", plus);
        print_operand(k, instr->operands[SHIFT], text);
        plus = " + ";
    }
    if (access->offset != SLOT_ZERO || !*plus) {
        text_print(text, "%s", plus);
        print_slot(k, access->offset, text);
    }
    text_print(text, "]");
}

static void print_clause(const Kernel *k, const char *word, Ref ref, Text *text) {
    if (ref == NONE)
        return;
    text_print(text, " %s ", word);
    print_operand(k, ref, text);
}

static void print_value(const Kernel *k, const Instr *instr, Text *text) {
    switch (instr->kind) {
    case INSTR_CONSTANT:
    case INSTR_STORE: break;
    case INSTR_SCALAR: text_print(text, "s%d", instr->index); break;
    case INSTR_SLOT: print_slot(k, instr->index, text); break;
    case INSTR_AXIS: text_print(text, "i%d", instr->index); break;
    case INSTR_LOAD:
        print_access(k, instr, text);
        print_clause(k, "if", instr->operands[GUARD], text);
        break;
    case INSTR_APPLY:
    case INSTR_CALL:
        text_print(text, "%s%s", instr->kind == INSTR_CALL ? "call " : "", op_name(instr->op));
        print_operands(k, instr->operands, op_arity(instr->op), text);
        if (instr->kind == INSTR_CALL) {
            print_clause(k, "if", instr->operands[WHEN], text);
            print_clause(k, "else", instr->operands[OTHERWISE], text);
        }
        break;
    case INSTR_REDUCE:
        text_print(text, "reduce %s", op_name(instr->op));
        print_operands(k, instr->operands, instr->op == OP_FMA ? 2 : 1, text);
        text_print(text, " over");
        EACH_AXIS (axis, instr->over)
            text_print(text, " i%d", axis);
        if (instr->op == OP_FMA)
            text_print(text, " in runs of %d%s", instr->index, k->allows_tf32 ? ", in TF32" : "");
        break;
    }
}

void kernel_print(const Kernel *k, Text *text) {
    for (int axis = 0; axis < k->axis_count; axis++) {
        const char *inner = k->is_ordered ? "ordered" : "inner";
        text_print(text, "%s i%d < ", k->outer & AXIS_BIT(axis) ? "outer" : inner, axis);
        print_slot(k, k->extents[axis], text);
        text_print(text, "\n");
    }
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (instr->kind == INSTR_CONSTANT)
            continue;
        if (instr->kind == INSTR_STORE) {
            print_access(k, instr, text);
            text_print(text, " %s= ", instr->op == OP_COPY ? "" : op_name(instr->op));
            print_operand(k, instr->operands[VALUE], text);
            print_clause(k, "if", instr->operands[GUARD], text);
        } else {
            text_print(text, "%%%d : %s = ", ref, dtype_name(instr->dtype));
            print_value(k, instr, text);
        }
        text_print(text, "\n");
    }
}
