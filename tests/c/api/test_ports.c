// Ports, and the values that they name. Those of files are in tests/python/files/test_ports.py.
#include "support.h"

static const char NESTED[] =
    "graph(%x.1 : Float(2, 3), %pair : (Float(3), Float(3))):\n"
    "  %first : Tensor, %second : Tensor = prim::TupleUnpack(%pair)\n"
    "  %sum : Tensor = aten::add(%x.1, %first)\n"
    "  %less : Tensor = aten::lt(%first, %second)\n"
    "  %a : str = prim::Constant[value=\"sum\"]()\n"
    "  %b : str = prim::Constant[value=\"less\"]()\n"
    "  %both : Dict(str, Tensor) = prim::DictConstruct(%a, %sum, %b, %less)\n"
    "  return (%both)\n";

static void assert_port(const tenon_port *port, size_t position, const char *expected) {
    char *text;
    assert_ok(tenon_port_print(port, &text));
    assert_string_equal(text, expected);
    assert_int_equal(tenon_port_position(port), position);
    tenon_text_free(text);
}

static void containers_have_a_port_for_each_item(void **state) {
    (void)state;
    Run run = run_open(NESTED);
    assert_port(tenon_model_input_port(run.model, 0), 0, "x : Tensor, such as float32[2, 3]");
    assert_port(tenon_model_input_port(run.model, 2), 1, "pair.1 : Tensor, such as float32[3]");
    assert_null(tenon_model_input_port(run.model, 3));
    assert_null(tenon_model_find_input(run.model, "pair"));
    assert_port(tenon_model_output_port(run.model, 0), 0, "sum : Tensor, such as float32[2, 3]");
    assert_port(tenon_model_find_output(run.model, "less"), 0, "less : Tensor, such as bool[3]");
    run_close(run);
}

static void describing_outputs_is_no_first_instance(void **state) {
    (void)state;
    tenon_model *model, *other;
    assert_ok(tenon_model_parse(NESTED, sizeof NESTED - 1, NULL, NULL, &model));
    assert_ok(tenon_model_parse(NESTED, sizeof NESTED - 1, NULL, NULL, &other));
    int64_t launches = tenon_stat("kernel_launches");
    assert_int_equal(tenon_port_size(tenon_model_output_port(model, 0), 1), 3);
    assert_int_equal(tenon_stat("kernel_launches"), launches);
    assert_ok(tenon_model_share_constants(model, other));
    tenon_model_destroy(model);
    tenon_model_destroy(other);
}

static tenon_status set_floats(Run run, const char *name, int rank, const int64_t *sizes,
                               float *data) {
    return tenon_value_set_tensor(tenon_instance_input(run.instance, name), TENON_FLOAT32, rank,
                                  sizes, NULL, data, NULL, NULL);
}

static void values_are_found_by_name_within_containers(void **state) {
    (void)state;
    Run run = run_open(NESTED);
    assert_null(tenon_instance_output(run.instance, "sum"));
    float x[] = {1, 2}, first[] = {10, 20}, second[] = {15, 15};
    assert_ok(set_floats(run, "pair.1", SIZES(2), second));
    assert_ok(set_floats(run, "pair.0", SIZES(2), first));
    assert_ok(set_floats(run, "x", SIZES(2), x));
    assert_ptr_equal(tenon_instance_input(run.instance, "pair"),
                     tenon_instance_argument(run.instance, 1));
    run_counting(run);
    const float *sum = tenon_value_data(tenon_instance_output(run.instance, "sum"));
    const bool *less = tenon_value_data(tenon_instance_output(run.instance, "less"));
    assert_true(sum[0] == 11 && sum[1] == 22 && less[0] && !less[1]);
    run_close(run);
}

static void a_failed_lookup_is_reported_by_the_setter(void **state) {
    (void)state;
    Run run = run_open(NESTED);
    assert_int_equal(tenon_value_set_int(tenon_instance_input(run.instance, "z"), 1),
                     TENON_ERROR_TYPE);
    assert_int_equal(set_floats(run, "y", SIZES(1), &(float){0}), TENON_ERROR_TYPE);
    assert_contains(tenon_last_error(), "has no input \"y\"; it has x, pair.0, pair.1");
    assert_null(tenon_instance_input(run.instance, "optional"));
    assert_int_equal(tenon_value_set_int(tenon_instance_argument(run.instance, 9), 1),
                     TENON_ERROR_TYPE);
    assert_contains(tenon_last_error(), "tenon_value_set_int: `value` is NULL, as after");
    run_close(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(containers_have_a_port_for_each_item),
        cmocka_unit_test(describing_outputs_is_no_first_instance),
        cmocka_unit_test(values_are_found_by_name_within_containers),
        cmocka_unit_test(a_failed_lookup_is_reported_by_the_setter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
