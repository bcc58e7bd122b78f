#include "runtime/family.h"

#include "base/threads/locks.h"

#include <stdlib.h>
#include <string.h>

// A caller's parallel-for may run other work, even this model's, while it waits. So the lock is
// recursive.
Family *family_create(void) {
    static _Atomic int64_t serial;
    Family *family = malloc(sizeof *family);
    if (!family)
        fail(TENON_ERROR_MEMORY, "out of memory for a model");
    *family = (Family){1, ++serial, .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    return family;
}

Family *family_join(Family *family) {
    family->members++;
    return family;
}

void family_leave(Family *family) {
    if (!family || --family->members)
        return;
    pthread_mutex_destroy(&family->lock);
    history_clear(&family->history);
    arena_free(&family->arena);
    free(family);
}

typedef struct Turn {
    Family *family;
    void (*body)(void *context);
    void *context;
} Turn;

static void take_turn(void *context) {
    const Turn *turn = context;
    pthread_mutex_lock(&turn->family->lock);
    Status status = attempt(turn->body, turn->context);
    pthread_mutex_unlock(&turn->family->lock);
    must(status);
}

Status family_attempt(Family *family, void (*body)(void *context), void *context) {
    return attempt_without_forks(take_turn, &(Turn){family, body, context});
}

const char *family_keep_name(Family *family, const char *name) {
    int *place = table_place(&family->arena, &family->name_places, name, strlen(name));
    if (*place == NONE) {
        PUSH(&family->arena, family->names, arena_print(&family->arena, "%s", name));
        *place = family->names.count - 1;
    }
    return family->names.items[*place];
}
