// `tenon compile`: adds each call, at each size of its ranges, to a bundle, and saves that.
//
// What a method with state needs depends on what came before. So each size starts from the state
// in the file, and again from the state that the earlier calls on the command line left: a `decode`
// may only make sense after a `prefill`, and a second batch size only before a first.
#include "commands/commands.h"
#include "errors.h"
#include "inputs/inputs.h"
#include "program.h"
#include "progress.h"
#include "system.h"
#include "text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The first call often sets the state up. State that grows then has three more shapes, which by
// default is enough for its kernels to be widened.
enum { CALLS_WITH_STATE = 4 };

typedef struct Compilation {
    tenon_bundle *bundle;
    Program program; // for the call in hand; its instance belongs to the first call's
    char *levels;    // "x86-64-v3, aarch64"
    size_t added;

    // These instances only hold state. The last two are NULL until a call has left some.
    tenon_instance *of_file;
    tenon_instance *of_earlier_calls;
    tenon_instance *of_this_call;
} Compilation;

// What became of one call's sizes.
typedef struct Tally {
    size_t tried;
    size_t refused;
    char *first_refused; // its sizes
    char *reason;
} Tally;

// ---- Before the work ----

// Saving would also refuse a directory or an unwritable path, but only after all the compiling.
static void check_output(const Request *request) {
    const char *path = request->output;
    if (!path || !*path)
        die_of_usage("'compile' needs -o FILE, for the bundle");
    if (is_same_file(request->file, path))
        die("%s is the model itself; give the bundle a name of its own", path);
    if (is_directory(path))
        die("%s is a directory; -o names the bundle's file", path);
    check_can_create(path);
}

// One level's name may be the start of another's.
static bool is_among(const char *levels, const char *name) {
    for (const char *at = levels ? levels : ""; (at = strstr(at, name)); at++)
        if (at[strlen(name)] != '-')
            return true;
    return false;
}

static void add_level(Compilation *c, const char *name) {
    char full[sizeof "x86-64-v3"];
    if (strlen(name) == 2 && name[0] == 'v' && strchr("234", name[1])) {
        snprintf(full, sizeof full, "x86-64-v%c", name[1]);
        name = full;
    }
    tenon_status status = tenon_bundle_add_cpu(c->bundle, name);
    if (status == TENON_ERROR_INVALID)
        die_of_usage("--cpu: %s", tenon_last_error());
    check(status);
    if (!is_among(c->levels, name))
        text_append(&c->levels, "%s%s", c->levels ? ", " : "", name);
}

static void add_levels(Compilation *c, Words lists) {
    for (size_t i = 0; i < lists.count; i++) {
        char *list = copy_text(lists.items[i]);
        for (char *rest = list; rest;)
            add_level(c, strsep(&rest, ","));
        free(list);
    }
    if (!lists.count)
        c->levels = system_cpu_level();
}

// ---- Adding calls ----

// Whether other arguments or state might be accepted. Any other failure ends the command.
static bool is_refusal(tenon_status status) {
    return status == TENON_ERROR_INVALID || status == TENON_ERROR_INDEX ||
           status == TENON_ERROR_ZERO_DIVISION;
}

static tenon_status add_once(Compilation *c, const tenon_value *inputs) {
    program_bind(&c->program, inputs);
    tenon_status status = tenon_bundle_add_call(c->bundle, c->program.instance);
    c->added += status == TENON_OK;
    return status;
}

// Adds the call several times over, starting from `state`. Only the first must succeed: a model
// whose cache is full may refuse the others.
static tenon_status add_from(Compilation *c, const tenon_instance *state,
                             const tenon_value *inputs) {
    check(tenon_instance_copy_state(c->program.instance, state));
    tenon_status status = add_once(c, inputs);
    if (status != TENON_OK)
        return status;
    if (!c->of_this_call)
        check(tenon_instance_create(c->program.file, &c->of_this_call));
    check(tenon_instance_copy_state(c->of_this_call, c->program.instance));
    for (int i = 1; i < CALLS_WITH_STATE; i++) {
        status = add_once(c, inputs);
        if (status != TENON_OK)
            break;
    }
    return is_refusal(status) ? TENON_OK : status;
}

static tenon_status add(void *context, const tenon_value *inputs) {
    Compilation *c = context;
    if (!tenon_model_uses_state(c->program.model))
        return add_once(c, inputs);
    tenon_status fresh = add_from(c, c->of_file, inputs);
    if (!c->of_earlier_calls || (fresh != TENON_OK && !is_refusal(fresh)))
        return fresh;
    tenon_status later = add_from(c, c->of_earlier_calls, inputs);
    return fresh == TENON_OK && is_refusal(later) ? TENON_OK : later;
}

static void add_size(Compilation *c, Ranges *ranges, Tally *tally) {
    Outcome outcome = inputs_try_sizes(&c->program, ranges, add, c);
    tenon_value_destroy(outcome.inputs);
    tally->tried++;
    if (outcome.status == TENON_OK)
        return;
    if (!ranges->count || !is_refusal(outcome.status))
        die("%s", outcome.error);
    if (tally->refused++) {
        free(outcome.error);
        return;
    }
    tally->first_refused = ranges_position(ranges);
    tally->reason = outcome.error;
}

static void print_tally(const Program *program, const Ranges *ranges, const Tally *tally) {
    print_escaped("%s: %zu size%s, ", tenon_model_method_name(program->model), tally->tried,
                  plural(tally->tried));
    ranges_print(ranges);
    putchar('\n');
    if (!tally->refused)
        return;
    printf("  skipped %zu that the model refuses, such as %s: ", tally->refused,
           tally->first_refused);
    text_print_lines(stdout, tally->reason);
    putchar('\n');
}

static void add_sizes(Compilation *c) {
    Ranges ranges = inputs_find_ranges(&c->program);
    Tally tally = {0};
    progress_begin("compiling", ranges_begin(&ranges));
    do {
        add_size(c, &ranges, &tally);
        progress_advance();
    } while (ranges_advance(&ranges));
    progress_end();
    if (tally.refused == tally.tried)
        die("the model refuses every size that was tried (%zu), such as %s: %s", tally.tried,
            tally.first_refused, tally.reason);
    if (ranges.count)
        print_tally(&c->program, &ranges, &tally);
    free(tally.first_refused);
    free(tally.reason);
    free(ranges.items);
}

static void add_call(Compilation *c, const Program *first, const Call *call) {
    c->program = (Program){first->path, call, first->remark, .file = first->file,
                           .model = choose_method(first->file, first->path, call)};
    check(tenon_instance_method(first->instance, tenon_model_method_name(c->program.model),
                                &c->program.instance));
    add_sizes(c);
    if (!c->of_this_call)
        return;
    tenon_instance_destroy(c->of_earlier_calls);
    c->of_earlier_calls = c->of_this_call;
    c->of_this_call = NULL;
}

static void print_summary(const Compilation *c, const char *path) {
    int64_t kernels = tenon_stat("kernels_compiled");
    printf("%s: %zu call%s, %" PRId64 " kernel%s compiled, %jd bytes, for %s\n", path, c->added,
           plural(c->added), kernels, plural((size_t)kernels), file_bytes(path), c->levels);
}

void command_compile(const Request *request) {
    check_output(request);
    Program first = program_open(request, requested_mode(request));
    for (size_t i = 0; i < request->call_count; i++)
        choose_method(first.file, first.path, &request->calls[i]);
    Compilation c = {0};
    check(tenon_bundle_create(first.file, &c.bundle));
    check(tenon_instance_create(first.file, &c.of_file));
    add_levels(&c, request->cpus);
    for (size_t i = 0; i < request->call_count; i++)
        add_call(&c, &first, &request->calls[i]);
    check(tenon_bundle_save(c.bundle, request->output));
    print_summary(&c, request->output);

    free(c.levels);
    tenon_instance_destroy(c.of_file);
    tenon_instance_destroy(c.of_earlier_calls);
    tenon_bundle_destroy(c.bundle);
    program_close(&first);
}
