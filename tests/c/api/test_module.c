// What a file's module adds to a Graph: methods, state, defaults and weights. And the ways in which
// a program loads one, and lends it operators.
#include "format/module.h"

#include "support.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static Datum constant_pair(Arena *arena, float first, float second) {
    Layout layout = layout_row_major(SIZES(2));
    Datum tensor = datum_constant_tensor(arena, TENON_FLOAT32, &layout);
    memcpy(tensor.tensor->data, (float[]){first, second}, 2 * sizeof(float));
    return tensor;
}

enum { TOTAL, CALLS }; // places in the state

static int get_state(MethodBuilder *m, int place) {
    return method_apply(m, "aten::__getitem__", VARIABLES(method_state(m), method_int(m, place)));
}

static void set_state(MethodBuilder *m, int place, int value) {
    method_apply(m, "aten::_set_item", VARIABLES(method_state(m), method_int(m, place), value));
}

// def forward(x, scale=2.0): total += x * scale; calls += 1; return total * weight, calls
static void add_forward(Module *module) {
    MethodBuilder *m = method_begin(module, "forward");
    int x = method_input(m, "x", "Tensor", NULL);
    int scale = method_input(m, "scale", "float", &(Datum){TENON_KIND_FLOAT, .scalar.f64 = 2});
    int step = method_apply(m, "aten::mul", VARIABLES(x, scale));
    int total = method_apply(m, "aten::add_", VARIABLES(get_state(m, TOTAL), step));
    int calls = method_apply(m, "aten::add", VARIABLES(get_state(m, CALLS), method_int(m, 1)));
    set_state(m, CALLS, calls);
    int weight = method_constant(m, module->weights.items[0].tensor, "weight");
    method_end(m, VARIABLES(method_apply(m, "aten::mul", VARIABLES(total, weight)), calls));
}

// def replace(x): total = -x; calls = 0; return total
static void add_replace(Module *module) {
    MethodBuilder *m = method_begin(module, "replace");
    int total = method_apply(m, "aten::neg", VARIABLES(method_input(m, "x", "Tensor", NULL)));
    set_state(m, TOTAL, total);
    set_state(m, CALLS, method_int(m, 0));
    method_end(m, VARIABLES(total));
}

// def lookup(table): return {"negated": -table["b"]}
static void add_lookup(Module *module) {
    MethodBuilder *m = method_begin(module, "lookup");
    int table = method_input(m, "table", "Dict(str, Tensor)", NULL);
    int found = method_apply(m, "aten::__getitem__", VARIABLES(table, method_string(m, "b")));
    int negated = method_apply(m, "aten::neg", VARIABLES(found));
    int result =
        method_apply(m, "prim::DictConstruct", VARIABLES(method_string(m, "negated"), negated));
    method_end(m, VARIABLES(result));
}

// def custom(x): return -my.swap(-x)
static void add_custom(Module *module) {
    MethodBuilder *m = method_begin(module, "custom");
    int negated = method_apply(m, "aten::neg", VARIABLES(method_input(m, "x", "Tensor", NULL)));
    int swapped = method_apply(m, "my::swap", VARIABLES(negated));
    method_end(m, VARIABLES(method_apply(m, "aten::neg", VARIABLES(swapped))));
}

static const char ACCUMULATOR[] = "the module that is built here";

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
void __real_module_read(Module *module, const char *bytes, size_t length);
void __wrap_module_read(Module *module, const char *bytes, size_t length);
void __wrap_module_read(Module *module, const char *bytes, size_t length) {
    if (bytes != ACCUMULATOR) {
        __real_module_read(module, bytes, length);
        return;
    }
    module->format = "a test";
    PUSH(module->arena, module->weights, (Weight){"weight", constant_pair(module->arena, 1, -1)});
    PUSH(module->arena, module->state, constant_pair(module->arena, 10, 20));
    PUSH(module->arena, module->state, (Datum){.kind = TENON_KIND_INT});
    add_replace(module);
    add_forward(module);
    add_lookup(module);
    add_custom(module);
}
// NOLINTEND(bugprone-reserved-identifier)

static tenon_model *load_accumulator(void) {
    tenon_options *options = NULL;
    tenon_model *model = NULL;
    assert_ok(tenon_options_create(&options));
    assert_ok(tenon_options_set(options, TENON_OPTION_STRICT, 1));
    assert_ok(tenon_model_load_memory(ACCUMULATOR, sizeof ACCUMULATOR, "sum.pt", options, &model));
    tenon_options_destroy(options);
    return model;
}

// With 0 and 1 as its first argument.
static Run start(tenon_model *model) {
    Run run = {model, NULL};
    assert_ok(tenon_instance_create(model, &run.instance));
    bind_counting(run, 0, SIZES(2));
    return run;
}

static Run method_of(Run run, const char *name) {
    Run method = {tenon_model_find_method(run.model, name), NULL};
    assert_ok(tenon_instance_method(run.instance, name, &method.instance));
    bind_counting(method, 0, SIZES(2));
    return method;
}

static void assert_pair(const tenon_value *tensor, float first, float second) {
    const float *data = tenon_value_data(tensor);
    assert_int_equal(tenon_value_count(tensor), 2);
    if (data[0] != first || data[1] != second)
        fail_msg("%g and %g, not %g and %g", data[0], data[1], first, second);
}

static void assert_gives(Run run, float first, float second) {
    assert_ok(tenon_instance_run(run.instance));
    assert_pair(tenon_instance_result(run.instance, 0), first, second);
}

// ---- Methods and state ----

static void every_method_leads_to_all(void **state) {
    (void)state;
    tenon_model *model = load_accumulator();
    tenon_model *replace = tenon_model_method(model, 0);
    assert_string_equal(tenon_model_method_name(model), "forward");
    assert_string_equal(tenon_model_method_name(replace), "replace");
    assert_int_equal(tenon_model_method_count(replace), 4);
    assert_ptr_equal(tenon_model_find_method(replace, "forward"), model);
    assert_null(tenon_model_method(model, 4));
    assert_null(tenon_model_find_method(model, "backward"));
    assert_string_equal(tenon_model_format(replace), "a test");
    assert_int_equal(tenon_model_weight_count(replace), 1);
    assert_string_equal(tenon_model_weight_name(replace, 0), "weight");
    assert_pair(tenon_model_weight(replace, 0), 1, -1);
    assert_null(tenon_model_weight(model, 1));
    assert_null(tenon_model_weight_name(model, 1));
    tenon_model_destroy(replace);
    assert_int_equal(tenon_model_input_count(replace), 1);
    tenon_model_destroy(model);
}

static void neither_state_nor_weights_are_inputs(void **state) {
    (void)state;
    Run run = start(load_accumulator());
    assert_int_equal(tenon_model_input_count(run.model), 2);
    assert_null(tenon_model_input_name(run.model, 2));
    assert_null(tenon_model_input_type(run.model, 2));
    assert_null(tenon_model_input_default(run.model, 2));
    assert_null(tenon_instance_argument(run.instance, 2));
    run_close(run);
}

static void a_default_serves_until_an_argument_is_set(void **state) {
    (void)state;
    Run run = start(load_accumulator());
    assert_null(tenon_model_input_default(run.model, 0));
    assert_gives(run, 10, -22);
    tenon_value_set_float(tenon_instance_argument(run.instance, 1), 5);
    assert_gives(run, 10, -27);
    assert_true(tenon_value_float(tenon_model_input_default(run.model, 1)) == 2);
    tenon_value_set_none(tenon_instance_argument(run.instance, 0));
    assert_run_fails(run, TENON_ERROR_TYPE, "sum.pt: input 0 (%x) must be Tensor");
    run_close(run);
}

static void each_instance_starts_from_the_saved_state(void **state) {
    (void)state;
    Run first = start(load_accumulator());
    assert_gives(first, 10, -22);
    assert_gives(first, 10, -24);
    Run second = start(first.model);
    assert_gives(second, 10, -22);
    assert_gives(first, 10, -26);
    assert_int_equal(tenon_value_int(tenon_instance_result(first.instance, 1)), 3);
    assert_int_equal(tenon_value_int(tenon_instance_result(second.instance, 1)), 1);
    tenon_instance_destroy(second.instance);
    run_close(first);
}

static void methods_share_their_instance_s_state(void **state) {
    (void)state;
    tenon_model *model = load_accumulator();
    Run replace = start(tenon_model_find_method(model, "replace"));
    Run forward = method_of(replace, "forward");
    assert_gives(forward, 10, -22);
    assert_gives(replace, 0, -1);
    assert_gives(forward, 0, -1);
    assert_int_equal(tenon_value_int(tenon_instance_result(forward.instance, 1)), 1);
    assert_ptr_equal(method_of(forward, "replace").instance, replace.instance);
    tenon_instance_destroy(forward.instance);
    assert_gives(forward, 0, -3);
    tenon_instance *absent = replace.instance;
    assert_int_equal(tenon_instance_method(absent, "backward", &absent), TENON_ERROR_INVALID);
    assert_null(absent);
    assert_contains(tenon_last_error(), "no method \"backward\"");
    tenon_instance_destroy(replace.instance);
    tenon_model_destroy(model);
}

static void state_never_lives_in_a_result_s_buffer(void **state) {
    (void)state;
    Run forward = start(load_accumulator());
    Run replace = method_of(forward, "replace");
    float buffer[2];
    Datum output = {0};
    assert_ok(tenon_value_set_tensor(&output, TENON_FLOAT32, SIZES(2), NULL, buffer, NULL, NULL));
    assert_ok(tenon_instance_set_output(replace.instance, 0, &output));
    assert_gives(replace, 0, -1);
    assert_pair(&output, 0, -1);
    buffer[1] = 100;
    assert_gives(forward, 0, -1);
    assert_pair(&output, 0, 100);
    tenon_value_set_none(&output);
    run_close(forward);
}

static void dicts_go_in_and_come_out(void **state) {
    (void)state;
    Run run = start(load_accumulator());
    Run lookup = method_of(run, "lookup");
    tenon_value *table = tenon_instance_argument(lookup.instance, 0);
    assert_ok(tenon_value_set_dict(table, 2));
    assert_null(tenon_value_key(table, 2));
    assert_null(tenon_value_item(table, 2));
    // The key moves, so a plan that remembered its place would be wrong.
    for (size_t place = 0; place < 2; place++) {
        assert_ok(tenon_value_set_string(tenon_value_key(table, place), "b", 1));
        assert_ok(tenon_value_set_string(tenon_value_key(table, !place), "a", 1));
        tenon_value_assign(tenon_value_item(table, place),
                           tenon_instance_argument(run.instance, 0));
        tenon_value_assign(tenon_value_item(table, !place), tenon_model_weight(run.model, 0));
        assert_ok(tenon_instance_run(lookup.instance));
        const tenon_value *result = tenon_instance_result(lookup.instance, 0);
        assert_int_equal(tenon_value_kind(result), TENON_KIND_DICT);
        assert_int_equal(tenon_value_count(result), 1);
        assert_string_equal(tenon_value_string(tenon_value_key(result, 0)), "negated");
        assert_pair(tenon_value_item(result, 0), 0, -1);
    }
    assert_ok(tenon_value_set_string(tenon_value_key(table, 1), "c", 1));
    assert_int_not_equal(tenon_instance_run(lookup.instance), TENON_OK);
    run_close(run);
}

// ---- Custom operators ----

static tenon_status swap(void *context, tenon_host_call *call) {
    const float *from = tenon_value_data(tenon_host_call_argument(call, 0));
    tenon_value *result = tenon_host_call_result(call, 0);
    assert_ok(tenon_value_set_empty(result, TENON_FLOAT32, SIZES(2), NULL));
    memcpy(tenon_value_data(result), (float[]){from[1], from[0]}, 2 * sizeof(float));
    return *(tenon_status *)context;
}

static void a_registered_operator_runs_even_under_strict(void **state) {
    (void)state;
    tenon_status answer = TENON_OK;
    tenon_model *model = load_accumulator();
    assert_ok(tenon_model_register_operator(model, "my::swap", swap, &answer));
    assert_ok(tenon_model_register_operator(model, "my::unused", swap, NULL));
    Run run = start(model);
    Run custom = method_of(run, "custom");
    assert_gives(custom, 1, 0);
    answer = TENON_ERROR_INVALID;
    assert_run_fails(custom, TENON_ERROR_HOST, "my::swap");
    answer = TENON_ERROR_UNSUPPORTED;
    assert_run_fails(custom, TENON_ERROR_UNSUPPORTED, "my::swap");
    answer = TENON_OK;
    assert_gives(custom, 1, 0);
    assert_int_equal(tenon_model_register_operator(model, "my::late", swap, NULL),
                     TENON_ERROR_INVALID);
    run_close(run);
}

static void a_registered_operator_replaces_tenon_s_own(void **state) {
    (void)state;
    tenon_status answer = TENON_OK;
    tenon_model *model = load_accumulator();
    assert_ok(tenon_model_register_operator(model, "aten::neg", swap, &answer));
    Run run = start(model);
    assert_gives(method_of(run, "replace"), 1, 0);
    assert_run_fails(method_of(run, "custom"), TENON_ERROR_UNSUPPORTED, "my::swap");
    run_close(run);
}

// ---- Where the bytes come from ----

static const char NEGATE[] = "graph(%x : Tensor):\n  %y : Tensor = aten::neg(%x)\n  return (%y)\n";

static void text_loads_from_memory_without_a_final_nul(void **state) {
    (void)state;
    char exact[sizeof NEGATE - 1];
    tenon_model *model = NULL;
    memcpy(exact, NEGATE, sizeof exact);
    assert_ok(tenon_model_load_memory(exact, sizeof exact, NULL, NULL, &model));
    assert_string_equal(tenon_model_format(model), "Graph text");
    Run run = start(model);
    assert_gives(run, 0, -1);
    run_close(run);
    assert_int_equal(tenon_model_load_memory(NULL, 0, "none", NULL, &model), TENON_ERROR_SYNTAX);
    assert_null(model);
    assert_contains(tenon_last_error(), "none: the file is empty");
}

static void a_pipe_loads(void **state) {
    (void)state;
    int ends[2];
    char path[32];
    tenon_model *model = NULL;
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], NEGATE, strlen(NEGATE)), strlen(NEGATE));
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    assert_ok(tenon_model_load(path, NULL, &model));
    close(ends[0]);
    Run run = start(model);
    assert_gives(run, 0, -1);
    run_close(run);
}

static void what_is_no_file_is_refused(void **state) {
    (void)state;
    tenon_model *model = NULL;
    assert_int_equal(tenon_model_load("tests", NULL, &model), TENON_ERROR_IO);
    assert_contains(tenon_last_error(), "tests: this is a directory");
    assert_int_equal(tenon_model_load("/dev/zero", NULL, &model), TENON_ERROR_UNSUPPORTED);
    assert_null(model);
}

// ---- Deep copies ----

static tenon_status clone_on_cpu(void *context, Datum *to, const TensorObject *from) {
    (void)context;
    const Layout *layout = &from->layout;
    Status status =
        tenon_value_set_empty(to, from->dtype, layout->rank, layout->sizes, layout->strides);
    if (status == TENON_OK)
        tensor_copy_elements(to->tensor, from);
    return status;
}

static void a_copied_state_goes_its_own_way(void **state) {
    (void)state;
    Run first = start(load_accumulator());
    Run second = start(first.model);
    assert_true(tenon_model_uses_state(first.model));
    assert_false(tenon_model_uses_state(tenon_model_find_method(first.model, "lookup")));
    assert_gives(first, 10, -22);
    assert_ok(tenon_instance_copy_state(second.instance, first.instance));
    assert_gives(second, 10, -24);
    assert_ok(tenon_instance_copy_state(first.instance, first.instance));
    assert_pair(tenon_value_item(tenon_instance_state(first.instance), TOTAL), 10, 22);
    tenon_instance_destroy(second.instance);
    run_close(first);
}

static void a_deep_copy_keeps_shared_what_was_shared(void **state) {
    (void)state;
    float memory[] = {1, 2, 3, 4};
    Layout tail = layout_row_major(SIZES(2));
    Datum from = {0}, to = {0};
    assert_ok(tenon_value_set_tuple(&from, 5));
    Datum *old = from.list->items;
    assert_ok(tenon_value_set_tensor(&old[1], TENON_FLOAT32, SIZES(4), NULL, memory, NULL, NULL));
    assert_ok(datum_set_view(&old[0], old[1].tensor, &tail, 2));
    assert_ok(tenon_value_set_dict(&old[2], 1));
    assert_ok(tenon_value_set_string(tenon_value_key(&old[2], 0), "key", 3));
    tenon_value_assign(tenon_value_item(&old[2], 0), &old[0]);
    tenon_value_assign(&old[3], &old[2]);
    assert_ok(tenon_value_set_empty(&old[4], TENON_INT64, SIZES(0, 3), NULL));
    assert_ok(datum_deep_copy(&to, &from, clone_on_cpu, NULL));

    Datum *new = to.list->items;
    assert_int_equal(to.kind, TENON_KIND_TUPLE);
    assert_ptr_not_equal(new[2].list, old[2].list);
    tenon_value_set_none(&from);
    memory[2] = 0;
    ((float *)tenon_value_data(&new[1]))[3] = 5;
    assert_pair(&new[0], 3, 5);
    assert_ptr_equal(new[2].list, new[3].list);
    assert_ptr_equal(tenon_value_item(&new[2], 0)->tensor, new[0].tensor);
    assert_string_equal(tenon_value_string(tenon_value_key(&new[3], 0)), "key");
    assert_int_equal(tenon_value_sizes(&new[4])[1], 3);
    tenon_value_set_none(&to);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_leads_to_all),
        cmocka_unit_test(neither_state_nor_weights_are_inputs),
        cmocka_unit_test(a_default_serves_until_an_argument_is_set),
        cmocka_unit_test(each_instance_starts_from_the_saved_state),
        cmocka_unit_test(methods_share_their_instance_s_state),
        cmocka_unit_test(state_never_lives_in_a_result_s_buffer),
        cmocka_unit_test(dicts_go_in_and_come_out),
        cmocka_unit_test(a_registered_operator_runs_even_under_strict),
        cmocka_unit_test(a_registered_operator_replaces_tenon_s_own),
        cmocka_unit_test(text_loads_from_memory_without_a_final_nul),
        cmocka_unit_test(a_pipe_loads),
        cmocka_unit_test(what_is_no_file_is_refused),
        cmocka_unit_test(a_copied_state_goes_its_own_way),
        cmocka_unit_test(a_deep_copy_keeps_shared_what_was_shared),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
