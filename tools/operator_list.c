// Prints docs/operator-list.md from the operator table. `make format` writes that page, and
// `make test` checks it. With --effects it instead answers the questions of
// tests/python/table/test_operator_effects.py.
#include "ops/table/schema.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Entry {
    const char *heading;
    const char *name;
} Entry;

typedef ARRAY(Entry) Entries;

static void add_names(Arena *arena, const char *heading, const char *schema, Entries *entries) {
    Words names = split_words(arena, arena_string(arena, schema, strcspn(schema, "(")), "|");
    EACH (const char *, name, names)
        PUSH(arena, *entries, ((Entry){heading, *name}));
}

static int compare_entries(const void *first, const void *second) {
    const Entry *a = first;
    const Entry *b = second;
    int order = strcmp(a->heading, b->heading);
    return order ? order : strcmp(a->name, b->name);
}

static void print_list(Arena *arena) {
    Entries entries = {0};
    for (const OperatorFamily *family = OPERATOR_FAMILIES; family->rows; family++)
        for (const Operator *row = family->rows; row->schema; row++)
            add_names(arena, family->heading, row->schema, &entries);
    assert(entries.items);
    qsort(entries.items, (size_t)entries.count, sizeof(Entry), compare_entries);

    puts(
        "# Operator list\n\n"
        "`make format` writes this page from the table in `src/ops`. Names are in `aten` unless\n"
        "they say otherwise. Pointwise operators, scatters and dropouts also have their in-place\n"
        "forms, and views their `_copy` forms. [Operators](operators.md) says what else runs, and\n"
        "which forms of these go to the host.\n\n"
        "| Family | Operators |\n|---|---|");
    for (int i = 0; i < entries.count; i++) {
        const Entry *entry = &entries.items[i];
        if (!i || strcmp(entry[-1].heading, entry->heading) != 0)
            printf("%s| %s | `%s", i ? "` |\n" : "", entry->heading, entry->name);
        else if (strcmp(entry[-1].name, entry->name) != 0)
            printf(" %s", entry->name);
    }
    puts("` |");
}

// Each line of the input is a node, as the body of a graph with these parameters. Each line of the
// output has the effects on that node's inputs, or is "unknown".
static void print_effects(Arena *arena) {
    RowFinder finder = {.arena = arena};
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        const char *text =
            arena_print(arena,
                        "graph(%%Tensor : Tensor, %%list : Any[], %%int : int, "
                        "%%float : float, %%bool : bool, %%str : str, %%Any : Any):\n"
                        " %%False : bool = prim::Constant[value=0]()\n"
                        " %s return (%%int)",
                        line);
        const Graph *graph = graph_parse(arena, text, strlen(text), "stdin");
        const Node *node = graph->body.nodes.items[1];
        const unsigned *effects = node_effects(&finder, graph, node);
        if (!effects) {
            puts("unknown");
            continue;
        }
        for (int i = 0; i < node->inputs.count; i++)
            printf("%u ", effects[i]);
        puts("");
    }
}

int main(int argc, char **argv) {
    Arena arena = {0};
    if (argc > 1 && !strcmp(argv[1], "--effects"))
        print_effects(&arena);
    else
        print_list(&arena);
    arena_free(&arena);
    return 0;
}
