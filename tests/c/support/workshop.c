#include "workshop.h"

static const Routine *find_routine(Workshop *w, const Blueprint *blueprint) {
    Text key = {.arena = &w->arena};
    blueprint_identity(blueprint, &key);
    int *place = table_place(&w->arena, &w->places, key.bytes, key.length);
    if (*place == NONE) {
        const Generator *generator = blueprint->generator;
        Routine routine =
            generator->load(generator->generate(&w->arena, blueprint), blueprint->name);
        *place = w->routines.count;
        PUSH(&w->arena, w->routines, arena_copy(&w->arena, &routine, sizeof routine));
    }
    return w->routines.items[*place];
}

Scheduling workshop_scheduling(Workshop *workshop, const Machine *machine) {
    return (Scheduling){&workshop->arena, &workshop->arena, machine, .name = "test"};
}

const Code *workshop_link(Workshop *workshop, Device device, Form form) {
    EACH (const Need, need, form.needs) {
        need->code->routine = find_routine(workshop, &need->blueprint);
        if (need->code->kind->load)
            need->code->kind->load(need->code, device, NULL);
    }
    return form.code;
}

const Code *workshop_compile(Workshop *workshop, Device device, const Kernel *k,
                             const Machine *machine) {
    Scheduling scheduling = workshop_scheduling(workshop, machine);
    Forms forms = target_of(device)->schedule(&scheduling, k);
    const Code *usual = workshop_link(workshop, device, forms.usual);
    return forms.faster.code ? workshop_link(workshop, device, forms.faster) : usual;
}

void workshop_free(Workshop *workshop) {
    for (int i = 0; i < workshop->routines.count; i++)
        if (workshop->routines.items[i]->generator->unload)
            workshop->routines.items[i]->generator->unload(workshop->routines.items[i]);
    arena_free(&workshop->arena);
    *workshop = (Workshop){0};
}
