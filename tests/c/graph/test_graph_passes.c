// Text in, text out, for the passes from Graph to Graph. A case is a file in tests/passes/<pass>/:
//
//     # What the case shows.
//     graph(%x : Tensor): ...
//     ---- name of a stage ----
//     the Graph after that stage
//
// A file may have several stages, each of which starts from the input. To add a case, write it up
// to the stage's line. TENON_UPDATE_EXPECTED=1 then rewrites the expected parts, for you to read.
#include "parsing.h"

#include "passes/plain.h"
#include "passes/rewrite.h"
#include "passes/writes.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

// ---- Stages ----

static void restore_writes(Graph *graph) {
    graph_restore_writes(&arena, graph, (RestoreOptions){0});
}

static void restore_and_order_writes(Graph *graph) {
    RestoreOptions options = {.results_may_alias = true};
    graph_order_writes(&arena, graph, graph_restore_writes(&arena, graph, options));
}

static const struct {
    const char *name;
    void (*pass)(Graph *graph);
} STAGES[] = {
    {"writes, for a file", restore_writes},
    {"writes, for torch.compile", restore_and_order_writes},
    {"types", graph_note_types},
    {"exact text", graph_note_exact_text},
    {"without mkldnn", graph_undo_mkldnn},
};

static const char *between(const char *start, const char *end) {
    assert_non_null(end);
    return arena_string(&arena, start, (size_t)(end - start));
}

// The input of "rewritten" goes on with a line `# pattern` and a line `# replacement`, each before
// its Graph.
static Graph *rewritten(const char *input) {
    const char *pattern = strstr(input, "# pattern\n");
    const char *replacement = strstr(input, "# replacement\n");
    Graph *graph = parse(between(input, pattern));
    const Graph *found = parse(between(pattern, replacement));
    graph_rewrite(graph, rule_create(found, parse(replacement)), &(RewriteHooks){0});
    return graph;
}

static Graph *run_stage(const char *stage, const char *input) {
    if (!strcmp(stage, "rewritten"))
        return rewritten(input);
    for (int i = 0; i < COUNT_OF(STAGES); i++) {
        if (!strcmp(stage, STAGES[i].name)) {
            Graph *graph = parse(input);
            STAGES[i].pass(graph);
            return graph;
        }
    }
    fail_msg("there is no stage '%s'", stage);
    return NULL;
}

// ---- Cases ----

static const char *read_case(const char *path) {
    Text text = {.arena = &arena};
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    char line[256];
    while (fgets(line, sizeof line, file))
        text_print(&text, "%s", line);
    fclose(file);
    return text_string(&text);
}

// The file as it should be. Parsing each result again verifies it.
static const char *with_results(const char *content) {
    static const char OPENER[] = "\n---- ";
    const char *line = strstr(content, OPENER);
    assert_non_null(line);
    const char *input = between(content, line + 1);
    Text text = {.arena = &arena};
    text_print(&text, "%s", input);
    while (line) {
        const char *stage = between(line + strlen(OPENER), strstr(line, " ----\n"));
        text_print(&text, "---- %s ----\n%s", stage, print(parse(print(run_stage(stage, input)))));
        line = strstr(line + 1, OPENER);
    }
    return text_string(&text);
}

static void run_case(void *path) {
    const char *content = read_case(path);
    const char *actual = with_results(content);
    const char *update = getenv("TENON_UPDATE_EXPECTED");
    if (!strcmp(actual, content))
        return;
    if (!update || strcmp(update, "1") != 0)
        fail_msg("%s should be:\n%s", (char *)path, actual);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(actual, file);
    assert_int_equal(fclose(file), 0);
}

static void each_case_gives_its_expected_text(void **state) {
    (void)state;
    glob_t cases;
    assert_int_equal(
        glob("tests/passes/{writes,plain,plain_mkldnn,rewrite}/*.ir", GLOB_BRACE, NULL, &cases), 0);
    for (size_t i = 0; i < cases.gl_pathc; i++)
        assert_ok(attempt(run_case, cases.gl_pathv[i]));
    globfree(&cases);
}

// ---- Through tenon.h ----

static void a_front_end_can_ask_for_effects(void **state) {
    (void)state;
    tenon_kind kinds[] = {TENON_KIND_TENSOR, TENON_KIND_OPAQUE, TENON_KIND_BOOL};
    unsigned effects[3];
    assert_ok(tenon_operator_effects("aten::dropout", kinds, 3, effects));
    assert_memory_equal(effects, ((unsigned[]){TENON_EFFECT_ALIASED, 0, 0}), sizeof effects);
    unsigned anything = TENON_EFFECT_WRITTEN | TENON_EFFECT_ALIASED;
    assert_ok(tenon_operator_effects("my::op", kinds, 3, effects));
    assert_memory_equal(effects, ((unsigned[]){anything, anything, 0}), sizeof effects);
    assert_ok(tenon_operator_effects("no_namespace", kinds, 1, effects));
    assert_int_equal(tenon_operator_effects(NULL, kinds, 3, effects), TENON_ERROR_TYPE);
}

static void restoring_writes_needs_graph_text(void **state) {
    (void)state;
    char *text;
    assert_int_equal(tenon_restore_writes(NULL, false, &text), TENON_ERROR_TYPE);
    assert_int_equal(tenon_restore_writes("graph(", false, &text), TENON_ERROR_SYNTAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(each_case_gives_its_expected_text),
                                       TEST(a_front_end_can_ask_for_effects),
                                       TEST(restoring_writes_needs_graph_text)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
