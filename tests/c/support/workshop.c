#include "workshop.h"

static const Routine *find_routine(void *context, const Blueprint *blueprint) {
    Workshop *w = context;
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

CodeRequest workshop_request(Workshop *workshop, const Machine *machine) {
    return (CodeRequest){machine, "test", &workshop->arena, find_routine, .context = workshop};
}

CpuCode workshop_compile(Workshop *workshop, const Kernel *k, const Machine *machine) {
    CodeRequest request = workshop_request(workshop, machine);
    return cpu_prepare(&workshop->arena, k, &request);
}

void workshop_free(Workshop *workshop) {
    for (int i = 0; i < workshop->routines.count; i++)
        if (workshop->routines.items[i]->generator->unload)
            workshop->routines.items[i]->generator->unload(workshop->routines.items[i]);
    arena_free(&workshop->arena);
    *workshop = (Workshop){0};
}
