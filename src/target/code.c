// Collects what a form needs while a target schedules it.
#include "target/code.h"

Code *scheduling_add(Scheduling *scheduling, Code code, Blueprint blueprint) {
    Code *kept = arena_copy(scheduling->kept, &code, sizeof code);
    PUSH(scheduling->arena, scheduling->needs, (Need){kept, blueprint});
    return kept;
}

Form scheduling_finish(Scheduling *scheduling, Code *code) {
    Form form = {code, scheduling->needs};
    scheduling->needs = (Needs){0};
    return form;
}

Blueprints forms_blueprints(Arena *arena, const Forms *forms) {
    Blueprints blueprints = {0};
    const Form *both[] = {&forms->usual, &forms->faster};
    for (int i = 0; i < COUNT_OF(both); i++)
        EACH (const Need, need, both[i]->needs)
            if (need->blueprint.generator)
                PUSH(arena, blueprints, need->blueprint);
    return blueprints;
}
