// `tenon rewrite`: applies one rule to Graph text, and prints the result.
#include "commands/commands.h"
#include "errors.h"
#include "system.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Filter {
    const Words *constants;
    const char *unknown; // a name among them that the pattern does not have
    size_t accepted;
    size_t refused;
} Filter;

// Loading it tells what else it is.
static _Noreturn void refuse_other_file(const char *path) {
    tenon_model *model;
    if (is_regular_file(path))
        check(tenon_model_load(path, NULL, &model));
    die("%s is not Graph text in UTF-8, which is all that 'rewrite' takes", path);
}

// The caller frees the text.
static char *read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        die("cannot open %s: %s", path, strerror(errno));
    // Text has no NUL, so reading up to one reads all of it, from a pipe too.
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    if (length < 0 && !feof(file))
        die("cannot read %s: %s", path, strerror(errno));
    if (length < 0)
        die("%s is empty", path);
    if (text[length - 1] == '\0')
        refuse_other_file(path);
    fclose(file);
    return text;
}

static bool is_constant(Filter *filter, const tenon_match *match, const char *name) {
    const char *bare = name[0] == '%' ? name + 1 : name;
    for (size_t i = 0; i < tenon_match_count(match); i++) {
        if (equal(tenon_match_name(match, i), bare)) {
            const tenon_value *constant = tenon_match_constant(match, i);
            return constant && tenon_value_kind(constant) != TENON_KIND_NONE;
        }
    }
    filter->unknown = bare;
    return false;
}

static bool accept(void *context, const tenon_match *match) {
    Filter *filter = context;
    bool accepted = true;
    for (size_t i = 0; i < filter->constants->count; i++)
        accepted &= is_constant(filter, match, filter->constants->items[i]);
    filter->accepted += accepted;
    filter->refused += !accepted;
    return accepted;
}

void command_rewrite(const Request *request) {
    if (!request->pattern || !request->replacement)
        die_of_usage("'rewrite' needs --%s FILE", request->pattern ? "replacement" : "pattern");
    char *graph = read_text(request->file);
    char *pattern = read_text(request->pattern);
    char *replacement = read_text(request->replacement);
    Filter filter = {.constants = &request->constants};
    char *rewritten;
    check(tenon_rewrite(graph, pattern, replacement, accept, &filter, &rewritten));
    if (filter.unknown)
        die("--constant: %s has no value named %%%s", request->pattern, filter.unknown);
    fputs(rewritten, stdout);
    // An unchanged graph is a success, but seldom what was meant.
    if (!filter.accepted)
        warn("nothing was replaced: %s",
             filter.refused ? "--constant refused every match" : "the pattern does not match");
    tenon_text_free(rewritten);
    free(replacement);
    free(pattern);
    free(graph);
}
