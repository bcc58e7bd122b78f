// Each pass from a Graph down to loops, as text in and text out. A case is a file in tests/stages:
// Graph text (see drafts.h), and then for each stage that it checks a line `---- stage ----` and
// that stage's dump. TENON_UPDATE_EXPECTED=1 writes the dumps anew.
//
// A stage's name may be followed by ", for varying sizes". Schedules are for x86-64-v3, whatever
// this CPU is, since none of this needs a compiler or a device.
#include "drafts.h"
#include "support.h"

#include "compile/schedule.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RULE "---- "

static const Widened *widened(Arena *arena, const Draft *draft) {
    History history = {0};
    Sizing sizing = draft->request.policy == &FOR_EXACT_SIZES ? SIZING_EXACT : SIZING_GENERAL;
    return widen_draft(arena, (Widener){.history = &history}, draft, sizing)->kernels;
}

static void print_widened(const Draft *draft, Text *text) {
    const Widened *kernels = widened(text->arena, draft);
    for (int i = 0; i < draft->kernels.count; i++)
        kernel_print(kernels[i].kernel, text);
}

static void print_schedules(const Draft *draft, Text *text) {
    Scheduler scheduler = {text->arena, text->arena, machine_named("x86-64-v3"),
                           .cache_bytes = BUNDLED_CACHE_BYTES};
    const Widened *kernels = widened(text->arena, draft);
    for (int i = 0; i < draft->launches.count; i++) {
        ScheduledLaunch launch = schedule_launch(&scheduler, draft, kernels, i);
        launch_print_schedule(&launch, i, text);
    }
}

static const struct {
    const char *name;
    void (*print)(const Draft *draft, Text *text);
} STAGES[] = {{"primitives", draft_print_primitives},
              {"groups", draft_print_groups},
              {"kernel", draft_print_kernels},
              {"launches", draft_print_launches},
              {"widened", print_widened},
              {"schedule", print_schedules}};

typedef struct Case {
    const char *path;
    Arena arena;
    Text old;
    Text new;
} Case;

// `heading` is the rest of a line that starts with the rule.
static void print_stage(Case *c, size_t graph_length, const char *heading) {
    const char *line = arena_string(&c->arena, heading, strcspn(heading, "\n"));
    Drafted d;
    drafted_begin(&d, c->old.bytes, graph_length,
                  strstr(line, "for varying sizes") ? &FOR_VARYING_SIZES : &FOR_EXACT_SIZES);
    text_print(&c->new, RULE "%s\n", line);
    size_t before = c->new.length;
    for (int i = 0; i < COUNT_OF(STAGES); i++)
        if (!strncmp(line, STAGES[i].name, strlen(STAGES[i].name)))
            STAGES[i].print(d.draft, &c->new);
    drafted_end(&d);
    assert_true(c->new.length > before);
}

static void print_case(void *context) {
    Case *c = context;
    FILE *file = fopen(c->path, "r");
    assert_non_null(file);
    char line[1024];
    while (fgets(line, sizeof line, file))
        text_print(&c->old, "%s", line);
    fclose(file);
    const char *rule = strstr(text_string(&c->old), "\n" RULE);
    assert_non_null(rule);
    size_t graph_length = (size_t)(rule + 1 - c->old.bytes);
    text_append(&c->new, c->old.bytes, graph_length);
    for (; rule; rule = strstr(rule + 1, "\n" RULE))
        print_stage(c, graph_length, rule + strlen("\n" RULE));
}

static void each_stage_is_as_expected(void **state) {
    (void)state;
    glob_t paths;
    assert_int_equal(glob("tests/stages/*/*.ir", 0, NULL, &paths), 0);
    int failures = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        Case c = {paths.gl_pathv[i], .old.arena = &c.arena, .new.arena = &c.arena};
        assert_ok(attempt(print_case, &c));
        if (getenv("TENON_UPDATE_EXPECTED")) {
            FILE *file = fopen(c.path, "w");
            fputs(text_string(&c.new), file);
            fclose(file);
        } else if (strcmp(text_string(&c.old), text_string(&c.new)) != 0) {
            print_error("%s now gives:\n", c.path);
            fputs(text_string(&c.new), stderr);
            failures++;
        }
        arena_free(&c.arena);
    }
    globfree(&paths);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_stage_is_as_expected)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
