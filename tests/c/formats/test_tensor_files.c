// Reading .npz and safetensors files from C. tests/python/command/test_cli_inputs.py has files that
// NumPy and safetensors themselves have written.
#include "support.h"

#include "scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

// The elements are the bytes 1 to 8.
static void write_safetensors(const char *header) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    uint8_t length[8] = {strlen(header) & 255, (uint8_t)(strlen(header) >> 8)};
    fwrite(length, 1, sizeof length, file);
    fprintf(file, "%s\1\2\3\4\5\6\7\10", header);
    assert_int_equal(fclose(file), 0);
}

// The message names the file and the cause, and the value is left as it was.
static void assert_refused(const char *name, tenon_status status, const char *cause) {
    tenon_value_set_int(value, 7);
    assert_int_equal(tenon_value_load_tensors(value, path, name), status);
    assert_contains(tenon_last_error(), path);
    assert_contains(tenon_last_error(), cause);
    assert_int_equal(tenon_value_int(value), 7);
}

static void a_npy_file_gives_its_tensor(void **state) {
    (void)state;
    int8_t data[] = {3, 4};
    assert_ok(tenon_value_set_tensor(value, TENON_INT8, SIZES(2), NULL, data, NULL, NULL));
    assert_ok(tenon_value_save_npy(value, path));
    assert_refused("x", TENON_ERROR_INDEX, "no name");
    assert_ok(tenon_value_load_tensors(value, path, NULL));
    assert_memory_equal(tenon_value_data(value), "\3\4", 2);
}

static void loading_a_npy_file_takes_no_other(void **state) {
    (void)state;
    write_safetensors("{" TENSOR("x", "U8", "[8]", "[0,8]") "}");
    assert_int_equal(tenon_value_load_npy(value, path), TENON_ERROR_SYNTAX);
    assert_contains(tenon_last_error(),
                    "safetensors file; read its tensors with tenon_value_load_");
}

#ifdef TENON_MODEL_FILES
static void assert_holds(const tenon_value *tensor, tenon_dtype dtype, int rank,
                         const char *bytes) {
    assert_int_equal(tenon_value_dtype(tensor), dtype);
    assert_int_equal(tenon_value_rank(tensor), rank);
    assert_int_equal(tenon_value_count(tensor) * tenon_dtype_size(dtype), strlen(bytes));
    assert_memory_equal(tenon_value_data(tensor), bytes, strlen(bytes));
}

// clang-format off
static const char SEVERAL[] = "{\"__metadata__\":{\"format\":\"pt\"},"
    TENSOR("b", "BF16", "[1,2]", "[3,7]") ","
    TENSOR("mask", "BOOL", "[3]", "[0,3]") ","
    TENSOR("none", "F64", "[0,5]", "[7,7]") ","
    TENSOR("n", "I8", "[]", "[7,8]") "}   ";
// clang-format on

static void named_tensors_make_a_dict(void **state) {
    (void)state;
    write_safetensors(SEVERAL);
    assert_ok(tenon_value_load_tensors(value, path, NULL));
    assert_int_equal(tenon_value_count(value), 4);
    assert_string_equal(tenon_value_string(tenon_value_key(value, 1)), "mask");
    assert_holds(tenon_value_item(value, 0), TENON_BFLOAT16, 2, "\4\5\6\7");
    assert_holds(tenon_value_item(value, 1), TENON_BOOL, 1, "\1\1\1");
    assert_holds(tenon_value_item(value, 2), TENON_FLOAT64, 2, "");
    assert_holds(tenon_value_item(value, 3), TENON_INT8, 0, "\10");
    assert_refused("c", TENON_ERROR_INDEX, "no tensor called 'c'; it has b, mask, none, n");
}

static void one_tensor_is_read_beside_one_that_cannot_be(void **state) {
    (void)state;
    write_safetensors(
        "{" TENSOR("odd", "U32", "[1]", "[0,4]") "," TENSOR("x", "I16", "[2]", "[4,8]") "}");
    assert_refused(NULL, TENON_ERROR_UNSUPPORTED, ":odd: Tenon has no dtype for 'U32'");
    assert_ok(tenon_value_load_tensors(value, path, "x"));
    assert_holds(value, TENON_INT16, 1, "\5\6\7\10");
}

static void a_false_header_is_refused(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{" TENSOR("x", "F32", "[3]", "[0,12]") "}", "truncated"},
        {"{" TENSOR("x", "F32", "[1]", "[0,4]") "}", "have 4 bytes, but 8 follow"},
        {"{" TENSOR("x", "F32", "[2]", "[0,8]") "," TENSOR("y", "F32", "[2]", "[0,8]") "}",
         "have 16 bytes, but 8 follow"},
        {"{" TENSOR("x", "F32", "[1]", "[0,4]") "," TENSOR("y", "F32", "[1]", "[0,4]") "}",
         "overlap"},
        {"{" TENSOR("x", "F32", "[3]", "[0,8]") "}", "not as many bytes"},
        {"{" TENSOR("x", "F32", "[-2]", "[0,8]") "}", "no proper \"shape\""},
        {"{" TENSOR("x", "F32", "[4294967296,4294967296]", "[0,8]") "}", "no proper \"shape\""},
        {"{" TENSOR("x", "F32", "2", "[0,8]") "}", "no proper \"shape\""},
        {"{" TENSOR("x", "F32", "[2]", "[8,0]") "}", "no proper \"data_offsets\""},
        {"{\"x\":3}", "no proper \"data_offsets\""},
        {"{\"x\"", "not JSON"},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        write_safetensors(CASES[i][0]);
        assert_refused(NULL, TENON_ERROR_SYNTAX, CASES[i][1]);
    }
    write_safetensors("{" TENSOR("x", "F64", "[1,1,1,1,1,1,1,1,1,1,1,1,1]", "[0,8]") "}");
    assert_refused(NULL, TENON_ERROR_UNSUPPORTED, "more than 12 dimensions");
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    write_safetensors(SEVERAL);
    for (off_t length = (off_t)(8 + strlen(SEVERAL) + 7); length > 8; length--) {
        assert_int_equal(truncate(path, length), 0);
        assert_refused(NULL, TENON_ERROR_SYNTAX, "truncated");
    }
}
#else
static void this_build_says_what_it_lacks(void **state) {
    (void)state;
    write_safetensors("{" TENSOR("x", "U8", "[8]", "[0,8]") "}");
    assert_refused(NULL, TENON_ERROR_UNSUPPORTED, "-DTENON_MODEL_FILES=ON");
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_npy_file_gives_its_tensor),
        cmocka_unit_test(loading_a_npy_file_takes_no_other),
#ifdef TENON_MODEL_FILES
        cmocka_unit_test(named_tensors_make_a_dict),
        cmocka_unit_test(one_tensor_is_read_beside_one_that_cannot_be),
        cmocka_unit_test(a_false_header_is_refused),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
#else
        cmocka_unit_test(this_build_says_what_it_lacks),
#endif
    };
    return cmocka_run_group_tests(tests, create_file_and_value, remove_file_and_value);
}
