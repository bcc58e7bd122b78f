// Prints docs/operator-list.md from the operator table. `make format` writes that page, and
// `make test` checks it.
#include "ops/table/table.h"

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
    for (const char *at = schema; at == schema || at[-1] == '|'; at += strcspn(at, "|(") + 1)
        PUSH(arena, *entries, ((Entry){heading, arena_string(arena, at, strcspn(at, "|("))}));
}

static int compare_entries(const void *first, const void *second) {
    const Entry *a = first;
    const Entry *b = second;
    int order = strcmp(a->heading, b->heading);
    return order ? order : strcmp(a->name, b->name);
}

int main(void) {
    Arena arena = {0};
    Entries entries = {0};
    for (const OperatorFamily *family = OPERATOR_FAMILIES; family->rows; family++)
        for (const Operator *row = family->rows; row->schema; row++)
            add_names(&arena, family->heading, row->schema, &entries);
    assert(entries.items);
    qsort(entries.items, (size_t)entries.count, sizeof(Entry), compare_entries);

    puts(
        "# Operator list\n\n"
        "`make format` writes this page from the table in `src/ops`. Names are in `aten` unless\n"
        "they say otherwise. Pointwise operators and scatters also have their in-place forms, and\n"
        "views their `_copy` forms. [Operators](operators.md) says what else runs, and which "
        "forms\n"
        "of these go to the host.\n\n"
        "| Family | Operators |\n|---|---|");
    for (int i = 0; i < entries.count; i++) {
        const Entry *entry = &entries.items[i];
        if (!i || strcmp(entry[-1].heading, entry->heading) != 0)
            printf("%s| %s | `%s", i ? "` |\n" : "", entry->heading, entry->name);
        else if (strcmp(entry[-1].name, entry->name) != 0)
            printf(" %s", entry->name);
    }
    puts("` |");
    arena_free(&arena);
    return 0;
}
