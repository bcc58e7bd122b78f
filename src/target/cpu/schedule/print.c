// A schedule as text, for TENON_DUMP. It is for the kernel with its functions written out as
// arithmetic, so it counts instructions, and names only those that touch memory or a total.
#include "target/cpu/schedule/schedule.h"

#include <inttypes.h>

static void print_work(const Kernel *k, const Action *action, Text *text) {
    text_print(text, ": %d instruction%s", action->refs.count, action->refs.count == 1 ? "" : "s");
    EACH (const Ref, ref, action->refs) {
        const Instr *instr = kernel_instr(k, *ref);
        if (instr_is_access(instr))
            text_print(text, ", %s b%d", instr->kind == INSTR_LOAD ? "load" : "store",
                       kernel_access(k, *ref)->buffer);
        if (instr->kind == INSTR_REDUCE)
            text_print(text, ", reduce %s", op_name(instr->op));
    }
    if (action->kept.count)
        text_print(text, ", keep %d on the stack", action->kept.count);
    if (action->fetches.count)
        text_print(text, ", prefetch %d", action->fetches.count);
}

static void print_action(const Kernel *k, const Action *action, Text *text) {
    switch (action->kind) {
    case ACTION_LOOP: text_print(text, "for each i%d", action->axis); return;
    case ACTION_END: return;
    case ACTION_START: text_print(text, "clear the totals"); return;
    case ACTION_FINISH: text_print(text, "combine the totals' lanes"); return;
    case ACTION_SCALARS: text_print(text, "scalars"); break;
    case ACTION_STRIP: text_print(text, "vectors along i%d", action->axis); break;
    case ACTION_TRANSPOSE: text_print(text, "transpose from i%d", action->axis); break;
    }
    print_work(k, action, text);
}

static void print_schedule(const Schedule *s, Text *text) {
    text_print(text, "%d lanes; a task takes", s->lanes);
    if (s->task_points)
        text_print(text, " about %" PRId64 " points, and at least", s->task_points);
    EACH_AXIS (axis, s->kernel->outer)
        text_print(text, " %" PRId64 " of i%d", s->block[axis], axis);
    text_print(text, "%s\n", s->kernel->outer ? "" : " it all");
    int depth = 0;
    EACH (const Action, action, s->actions) {
        if (action->kind == ACTION_END) {
            depth--;
            continue;
        }
        text_print(text, "%*s", 4 * depth, "");
        print_action(s->kernel, action, text);
        text_print(text, "\n");
        depth += action->kind == ACTION_LOOP;
    }
}

void schedules_print(Schedules schedules, Text *text) {
    for (int i = 0; i < schedules.count; i++)
        print_schedule(schedules.items[i], text);
}
