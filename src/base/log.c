// Every message goes to one function, which tenon_set_log may replace.
#include "base/log.h"

#include "os/locks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void log_to_stderr(void *context, tenon_log_level level, const char *message) {
    (void)context;
    fprintf(stderr, "%s%s\n", level == TENON_LOG_WARNING ? "tenon: warning: " : "", message);
}

static tenon_log_fn receiver = log_to_stderr;
static void *receiver_context;

void tenon_set_log(tenon_log_fn log, void *context) {
    receiver = log ? log : log_to_stderr;
    receiver_context = context;
}

void log_warning(const char *message) {
    receiver(receiver_context, TENON_LOG_WARNING, message);
}

typedef struct Warning {
    struct Warning *earlier;
    char message[];
} Warning;

// Returns whether the message is new. Without the memory to remember it, it will be new again.
static bool remember(Warning **latest, const char *message) {
    for (const Warning *warning = *latest; warning; warning = warning->earlier)
        if (!strcmp(warning->message, message))
            return false;
    size_t bytes = strlen(message) + 1;
    Warning *warning = malloc(sizeof *warning + bytes);
    if (warning) {
        warning->earlier = *latest;
        memcpy(warning->message, message, bytes);
        *latest = warning;
    }
    return true;
}

// The receiver is called outside the lock, since it may need one of its own.
void log_warning_once(const char *message) {
    static Warning *latest;
    lock_briefly((void *)&latest);
    bool is_new = remember(&latest, message);
    unlock_briefly((void *)&latest);
    if (is_new)
        log_warning(message);
}

bool dumps_are_on(void) {
    const char *list = getenv("TENON_DUMP");
    return list && *list;
}

bool dump_wanted(const char *stage) {
    const char *list = getenv("TENON_DUMP");
    return list && (strstr(list, stage) || !strcmp(list, "all"));
}

void dump(Arena *arena, const char *stage, const char *body) {
    receiver(receiver_context, TENON_LOG_DUMP, arena_print(arena, "; ---- %s\n%s", stage, body));
}
