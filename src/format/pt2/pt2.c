// Reads a .pt2 file, which torch.export.save writes. pt2.h tells how the parts fit.
#include "format/pt2/subclasses.h"

#include "graph/names.h"
#include "passes/writes.h"

#include <inttypes.h>
#include <string.h>

// PyTorch only adds to its schema within one major version. 7 is that of PyTorch 2.5.
enum { OLDEST_SCHEMA = 7, NEWEST_SCHEMA = 8 };

#define TOO_OLD "this .pt2 layout is too old (%s); export the model again with PyTorch 2.5 or later"
#define TOO_NEW                                                                                    \
    "this .pt2 layout is too new (%s); use a newer Tenon, or export the model with PyTorch 2.14"

// ---- The archive ----

// Whether the entry holds just this text, or else is absent.
static bool entry_says(const Reader *r, const char *entry, const char *text) {
    if (!archive_has(r->archive, entry))
        return true;
    Bytes found = archive_read(r->archive, entry);
    return found.length == strlen(text) && !memcmp(found.data, text, found.length);
}

// Gives the entry that holds the program's JSON. There are three layouts:
//
//     PyTorch       the program                         its weights
//     2.5 to 2.7    serialized_exported_program.json    serialized_state_dict.pt
//     2.8           models/NAME.json                    data/weights/NAME.pt
//     2.9 on        models/NAME.json                    an entry in data/weights/ for each storage
static const char *find_program(Reader *r) {
    if (archive_find(r->archive, "serialized_", "")) {
        r->pickled_weights = "serialized_state_dict.pt";
        r->pickled_constants = "serialized_constants.pt";
        return "serialized_exported_program.json";
    }
    if (!entry_says(r, "archive_format", "pt2") || !entry_says(r, "archive_version", "0"))
        pt2_refuse(r, TOO_NEW, "its archive is not of format pt2 and version 0");
    r->name = archive_has(r->archive, "models/model.json")
                  ? "model"
                  : archive_find(r->archive, "models/", ".json");
    if (!r->name && archive_find(r->archive, "data/aotinductor/", ""))
        pt2_refuse(r, "this is an AOTInductor package, with native code in place of a graph, and "
                      "Tenon never runs a file's code; save the program with torch.export.save, "
                      "not with aoti_compile_and_package");
    if (!r->name)
        pt2_malformed(r, "it holds no program, as models/model.json is missing");
    const char *pickled = arena_print(r->arena, "data/weights/%s.pt", r->name);
    if (archive_has(r->archive, pickled)) {
        r->pickled_weights = pickled;
        r->pickled_constants = arena_print(r->arena, "data/constants/%s.pt", r->name);
    }
    return arena_print(r->arena, "models/%s.json", r->name);
}

static void check_version(Reader *r) {
    if (json_is_integer(json_object_get(r->program, "schema_version")))
        pt2_refuse(r, TOO_OLD, "its schema has no minor version");
    const json_t *version = pt2_object(r, r->program, "schema_version");
    int64_t major = pt2_int(r, version, "major");
    const char *number =
        arena_print(r->arena, "%" PRId64 ".%" PRId64, major, pt2_int(r, version, "minor"));
    const char *why = arena_print(r->arena, "its schema is %s, and Tenon reads %d.x to %d.x",
                                  number, OLDEST_SCHEMA, NEWEST_SCHEMA);
    if (major < OLDEST_SCHEMA)
        pt2_refuse(r, TOO_OLD, why);
    if (major > NEWEST_SCHEMA)
        pt2_refuse(r, TOO_NEW, why);
    r->module->format = arena_print(r->module->arena, "torch.export %s", number);
}

// ---- The graph's inputs and outputs ----

static bool is_users(Choice spec) {
    return choice_is(spec, "user_input") || choice_is(spec, "constant_input");
}

static void read_inputs(Reader *r, Scope *scope, const json_t *specs, const json_t *signature) {
    const json_t *inputs = pt2_array(r, r->graph, "inputs");
    if (json_array_size(inputs) != json_array_size(specs))
        pt2_malformed(r, "the graph and its signature have different numbers of inputs");
    ARRAY(const json_t *) leaves = {0};
    EACH_JSON (spec, specs)
        if (is_users(pt2_choice(r, spec)))
            PUSH(r->arena, leaves, spec);
    pt2_read_arguments(r, signature, leaves.items, leaves.count);

    int leaf = 0;
    EACH_JSON (input, inputs) {
        Choice spec = pt2_choice(r, json_array_get(specs, input_index));
        if (is_users(spec))
            pt2_define(r, scope, input, r->inputs.items[r->leaves.items[leaf++]].variable);
        else if (pt2_weight_name(r, spec))
            pt2_define(r, scope, input, pt2_weight(r, pt2_weight_name(r, spec)));
        else if (choice_is(spec, "token"))
            pt2_define(r, scope, input, method_none(r->m));
        else
            pt2_refuse(r, TOO_NEW, arena_print(r->arena, "it has a '%.40s' input", spec.tag));
    }
}

// The buffer or input whose new value the output is, or NONE if it is one of the user's results.
static int mutated_by(Reader *r, const Scope *scope, Choice spec) {
    if (choice_is(spec, "user_output") || choice_is(spec, "loss_output"))
        return NONE;
    if (pt2_weight_name(r, spec))
        return pt2_weight(r, pt2_weight_name(r, spec));
    if (!choice_is(spec, "user_input_mutation"))
        pt2_refuse(r,
                   "the graph has a '%.40s' output, which Tenon does not read; export the forward "
                   "pass alone",
                   spec.tag);
    const char *name = pt2_string(r, spec.value, "user_input_name");
    int variable = name_find(&scope->variables, name);
    if (variable == NONE)
        pt2_malformed(r, "the mutated input '%s' does not exist", name);
    return variable;
}

// A functional graph changes nothing. Beside the user's results, it gives new values for the
// buffers and inputs that the model wrote.
typedef struct Outputs {
    IntArray results;
    ARRAY(const json_t *) arguments; // the file's, for each result
    IntArray targets;
    IntArray new_values; // one for each target
} Outputs;

static Outputs sort_outputs(Reader *r, const Scope *scope, const json_t *specs, IntArray given) {
    if (json_array_size(specs) != (size_t)given.count)
        pt2_malformed(r, "the graph and its signature have different numbers of outputs");
    Outputs outputs = {0};
    EACH_JSON (spec, specs) {
        if (choice_is(pt2_choice(r, spec), "token"))
            continue;
        int target = mutated_by(r, scope, pt2_choice(r, spec));
        if (target == NONE) {
            PUSH(r->arena, outputs.results, given.items[spec_index]);
            PUSH(r->arena, outputs.arguments, json_object_get(pt2_choice(r, spec).value, "arg"));
        } else {
            PUSH(r->arena, outputs.targets, target);
            PUSH(r->arena, outputs.new_values, given.items[spec_index]);
        }
    }
    return outputs;
}

// Copies each new value into its target. Where that value is also a result, the user gets the
// target. Then the copies become the writes that they were, which the pass decides by looking at
// the body's results; the method's own result is built from those afterwards.
static void write_back(Reader *r, Outputs outputs) {
    Graph *graph = r->m->graph;
    int *copies = NEW(r->arena, int, graph->variables.count);
    for (int i = 0; i < outputs.targets.count; i++) {
        int value = outputs.new_values.items[i];
        copies[value] = APPLY(r, "aten::copy_", outputs.targets.items[i], value);
    }
    EACH (int, result, outputs.results)
        *result = copies[*result] ? copies[*result] : *result;
    graph->body.results = outputs.results;
    graph_restore_writes(r->arena, graph,
                         (RestoreOptions){.respell = pt2_recover_select_scatter, .context = r});
    graph->body.results = (IntArray){0};
}

// ---- The whole ----

static void read_program(void *context) {
    Reader *r = context;
    const char *entry = find_program(r);
    r->program = pt2_parse_entry(r, entry);
    r->module->document = archive_read(r->archive, entry);
    check_version(r);

    const json_t *graph_module = pt2_object(r, r->program, "graph_module");
    const json_t *specs = pt2_object(r, graph_module, "signature");
    const json_t *root = json_array_get(pt2_array(r, graph_module, "module_call_graph"), 0);
    const json_t *signature = pt2_object(r, root, "signature");
    r->graph = pt2_object(r, graph_module, "graph");
    pt2_find_accelerator(r);
    if (r->pickled_weights)
        pt2_read_pickled_weights(r, pt2_array(r, specs, "input_specs"));
    else
        pt2_read_weights(r);
    r->m = method_begin(r->module, "forward");
    Scope scope = {.graph = r->graph};
    read_inputs(r, &scope, pt2_array(r, specs, "input_specs"), signature);
    pt2_check_inputs(r);
    IntArray given = pt2_read_nodes(r, &scope, r->graph);
    Outputs outputs = sort_outputs(r, &scope, pt2_array(r, specs, "output_specs"), given);
    append_variables(r->arena, &given, outputs.targets);
    pt2_refuse_used_markers(r, given);
    uint8_t *changes = pt2_find_changes(r, outputs.targets);
    if (outputs.targets.count)
        write_back(r, outputs);
    int result = pt2_build_result(r, signature, outputs.results, outputs.arguments.items);
    pt2_move_to_state(r, changes);
    method_end(r->m, VARIABLES(result));
    pt2_read_metadata(r, graph_module);
    archive_list_extra_files(r->archive, r->name ? "extra/" : "extra_files/");
}

void read_exported(Module *module, Archive *archive) {
    Arena scratch = {0};
    Reader reader = {module, archive, .arena = &scratch, .rows.arena = &scratch};
    Status status = attempt(read_program, &reader);
    arena_free(&scratch);
    must(status);
}
