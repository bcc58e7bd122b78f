// Reading and writing .npy files. The files here are spelled out byte by byte, from the format's
// description; tests/python/command/test_cli.py exchanges files with NumPy itself.
#include "tenon.h"

#include "scratch.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define DICT(code, order, shape)                                                                   \
    "{'descr': '" code "', 'fortran_order': " order ", 'shape': " shape ", }"

static void write_raw(const char *mode, const void *data, size_t bytes) {
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

static void write_npy(uint8_t version, const char *header, const void *data, size_t bytes) {
    size_t length = strlen(header);
    uint8_t start[] = {0x93, 'N', 'U', 'M', 'P', 'Y', version, 0, length & 255, length >> 8, 0, 0};
    write_raw("wb", start, version == 1 ? 10 : 12);
    write_raw("ab", header, length);
    write_raw("ab", data, bytes);
}

static void assert_loads(tenon_dtype dtype, int rank, const void *data, size_t bytes) {
    if (tenon_value_load_npy(value, path) != TENON_OK)
        fail_msg("%s", tenon_last_error());
    assert_int_equal(tenon_value_dtype(value), dtype);
    assert_int_equal(tenon_value_rank(value), rank);
    assert_int_equal(tenon_value_count(value) * tenon_dtype_size(dtype), bytes);
    assert_memory_equal(tenon_value_data(value), data, bytes);
}

static void assert_message_has(const char *words) {
    if (!strstr(tenon_last_error(), words))
        fail_msg("'%s' is not in: %s", words, tenon_last_error());
}

// The message names the file and the cause, and the value is left as it was.
static void assert_refused(tenon_status status, const char *cause) {
    tenon_value_set_int(value, 7);
    assert_int_equal(tenon_value_load_npy(value, path), status);
    assert_message_has(path);
    assert_message_has(cause);
    assert_int_equal(tenon_value_int(value), 7);
}

static void save(tenon_dtype dtype, int rank, const int64_t *sizes, const int64_t *strides,
                 void *data) {
    assert_int_equal(tenon_value_set_tensor(value, dtype, rank, sizes, strides, data, NULL, NULL),
                     TENON_OK);
    assert_int_equal(tenon_value_save_npy(value, path), TENON_OK);
}

static void reads_every_version(void **state) {
    (void)state;
    float data[] = {1, 2, 3, 4, 5, 6};
    for (uint8_t version = 1; version <= 3; version++) {
        write_npy(version, DICT("<f4", "False", "(2, 3)") "   \n", data, sizeof data);
        assert_loads(TENON_FLOAT32, 2, data, sizeof data);
        assert_memory_equal(tenon_value_sizes(value), ((int64_t[]){2, 3}), 16);
        assert_memory_equal(tenon_value_strides(value), ((int64_t[]){3, 1}), 16);
    }
}

static void reads_fortran_order_as_strides(void **state) {
    (void)state;
    uint8_t data[24] = {1, 2, 3};
    write_npy(1, DICT("|u1", "True", "(2, 3, 4)"), data, sizeof data);
    assert_loads(TENON_UINT8, 3, data, sizeof data);
    assert_memory_equal(tenon_value_strides(value), ((int64_t[]){1, 2, 6}), 24);
}

static void reads_either_byte_order(void **state) {
    (void)state;
    write_npy(1, DICT(">i2", "False", "(2,)"), "\x01\x02\xff\xfe", 4);
    assert_loads(TENON_INT16, 1, (int16_t[]){258, -2}, 4);
    write_npy(1, DICT("<i2", "False", "(2,)"), "\x01\x02\xff\xfe", 4);
    assert_loads(TENON_INT16, 1, (int16_t[]){513, -257}, 4);
    write_npy(1, DICT(">f8", "False", "(1,)"), "\x3f\xf8\0\0\0\0\0\0", 8);
    assert_loads(TENON_FLOAT64, 1, (double[]){1.5}, 8);
    write_npy(1, DICT(">c8", "False", "(1,)"), "\x3f\xc0\0\0\xc0\0\0\0", 8);
    assert_loads(TENON_COMPLEX64, 1, (float[]){1.5F, -2}, 8);
}

static void reads_no_dimensions_and_no_elements(void **state) {
    (void)state;
    write_npy(1, DICT("|i1", "False", "()"), "\x05", 1);
    assert_loads(TENON_INT8, 0, "\x05", 1);
    write_npy(1, DICT(">f4", "True", "(3, 0)"), "", 0);
    assert_loads(TENON_FLOAT32, 2, "", 0);
    assert_int_equal(tenon_value_sizes(value)[0], 3);
}

static void reads_headers_of_other_writers(void **state) {
    (void)state;
    write_npy(1, "{\"shape\":(1L,2L),\"fortran_order\":False,\"descr\":\"u1\"}", "\x08\x09", 2);
    assert_loads(TENON_UINT8, 2, "\x08\x09", 2);
}

static void reads_any_true_byte_as_one(void **state) {
    (void)state;
    write_npy(1, DICT("|b1", "False", "(3,)"), "\x00\x02\xff", 3);
    assert_loads(TENON_BOOL, 1, "\x00\x01\x01", 3);
}

static void refuses_bad_headers(void **state) {
    (void)state;
    static const struct {
        const char *header;
        tenon_status status;
        const char *cause;
    } CASES[] = {
        {DICT("<c32", "False", "(1,)"), TENON_ERROR_UNSUPPORTED, "extended complex"},
        {DICT("<u4", "False", "(2,)"), TENON_ERROR_UNSUPPORTED, "unsigned"},
        {DICT("|O", "False", "(1,)"), TENON_ERROR_UNSUPPORTED, "Python objects"},
        {DICT("<U2", "False", "(1,)"), TENON_ERROR_UNSUPPORTED, "strings"},
        {DICT("", "False", "(1,)"), TENON_ERROR_UNSUPPORTED, "unknown type"},
        {"{'descr': [('a', '<f4')]}", TENON_ERROR_UNSUPPORTED, "records"},
        {DICT("<f8", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1)"), TENON_ERROR_UNSUPPORTED,
         "dimensions"},
        {DICT("<f4", "False", "(3,)"), TENON_ERROR_SYNTAX, "promises 12 bytes of data, but 8"},
        {DICT("<f4", "False", "(1,)"), TENON_ERROR_SYNTAX, "more follows the 4 bytes"},
        {DICT("<f4", "False", "(1000000, 1000000)"), TENON_ERROR_SYNTAX, "truncated"},
        {DICT("<f4", "False", "(4294967296, 4294967296)"), TENON_ERROR_SYNTAX, "2^48"},
        {DICT("<f4", "False", "(99999999999999999999999,)"), TENON_ERROR_SYNTAX, "2^48"},
        {DICT("<f4", "False", "(-2,)"), TENON_ERROR_SYNTAX, "not negative"},
        {DICT("<f4", "False", "(1 2)"), TENON_ERROR_SYNTAX, "expected ','"},
        {DICT("<f4", "0", "(2,)"), TENON_ERROR_SYNTAX, "True or False"},
        {DICT("<f4", "False", "(2,)") " 3", TENON_ERROR_SYNTAX, "nothing after"},
        {"{'descr': '<f4', 'shape': (2,)}", TENON_ERROR_SYNTAX, "all of"},
        {"{'dtype': '<f4'}", TENON_ERROR_SYNTAX, "no keys but"},
        {"{'descr': '<f4", TENON_ERROR_SYNTAX, "a quoted string"},
        {"", TENON_ERROR_SYNTAX, "expected '{'"},
    };
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        write_npy(1, CASES[i].header, "12345678", 8);
        assert_refused(CASES[i].status, CASES[i].cause);
    }
}

static void refuses_other_files(void **state) {
    (void)state;
    write_raw("wb", "", 0);
    assert_refused(TENON_ERROR_SYNTAX, "empty");
    write_raw("wb", "PK\x03\x04....", 8);
    assert_refused(TENON_ERROR_SYNTAX, ".npz");
    write_raw("wb", "1.0,2.0\n", 8);
    assert_refused(TENON_ERROR_SYNTAX, "not a .npy file");
    write_npy(4, DICT("<f4", "False", "(0,)"), "", 0);
    assert_refused(TENON_ERROR_UNSUPPORTED, "version 4.0");
    write_raw("wb", "\x93NUMPY\x02\x00\xff\xff\xff\xff", 12);
    assert_refused(TENON_ERROR_SYNTAX, "4294967295 bytes long");
    assert_int_equal(tenon_value_load_npy(value, "tests/absent.npy"), TENON_ERROR_IO);
    assert_message_has("tests/absent.npy: No such file");
    assert_int_equal(tenon_value_load_npy(value, P_tmpdir), TENON_ERROR_IO);
    assert_message_has("Is a directory");
}

static void refuses_a_file_cut_anywhere(void **state) {
    (void)state;
    const char *header = DICT("<i4", "False", "(2,)");
    write_npy(2, header, "12345678", 8);
    for (off_t length = (off_t)(12 + strlen(header) + 7); length >= 6; length--) {
        assert_int_equal(truncate(path, length), 0);
        assert_refused(TENON_ERROR_SYNTAX, "truncated");
    }
}

static void writes_what_numpy_writes(void **state) {
    (void)state;
    save(TENON_UINT8, 1, (int64_t[]){3}, NULL, (uint8_t[]){7, 8, 9});
    char expected[132];
    memcpy(expected, "\x93NUMPY\x01\x00\x76", 10);
    snprintf(expected + 10, 122, "%-117s\n\x07\x08\x09", DICT("|u1", "False", "(3,)"));
    char written[200];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(written, 1, sizeof written, file), 131);
    assert_int_equal(fclose(file), 0);
    assert_memory_equal(written, expected, 131);
}

static void every_dtype_comes_back(void **state) {
    (void)state;
    static const tenon_dtype DTYPES[] = {
        TENON_BOOL,    TENON_UINT8,   TENON_INT8,    TENON_INT16,     TENON_INT32,     TENON_INT64,
        TENON_FLOAT16, TENON_FLOAT32, TENON_FLOAT64, TENON_COMPLEX64, TENON_COMPLEX128};
    uint64_t data[] = {0x0001000101000001, 0x0100010000010100, 0x0101000001000100,
                       0x0000010100010001};
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
        size_t size = tenon_dtype_size(DTYPES[i]);
        save(DTYPES[i], 2, (int64_t[]){2, (int64_t)(16 / size)}, NULL, data);
        assert_loads(DTYPES[i], 2, data, sizeof data);
        save(DTYPES[i], 0, NULL, NULL, data);
        assert_loads(DTYPES[i], 0, data, size);
        save(DTYPES[i], 2, (int64_t[]){0, 5}, NULL, NULL);
        assert_loads(DTYPES[i], 2, "", 0);
    }
}

static void writes_any_strides_in_row_major_order(void **state) {
    (void)state;
    enum { ROWS = 50, COLUMNS = 70 }; // several blocks, and part of one
    static int32_t data[COLUMNS][ROWS];
    static int32_t transposed[ROWS][COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        transposed[i % ROWS][i / ROWS] = data[i / ROWS][i % ROWS] = i;
    save(TENON_INT32, 2, (int64_t[]){ROWS, COLUMNS}, (int64_t[]){1, ROWS}, data);
    assert_loads(TENON_INT32, 2, transposed, sizeof transposed);
    save(TENON_INT32, 2, (int64_t[]){2, 3}, (int64_t[]){0, 2}, data);
    assert_loads(TENON_INT32, 2, (int32_t[]){0, 2, 4, 0, 2, 4}, 24);
}

static void writes_bfloat16_as_float32(void **state) {
    (void)state;
    save(TENON_BFLOAT16, 1, (int64_t[]){2}, NULL, (uint16_t[]){0x3fc0, 0xc000});
    assert_loads(TENON_FLOAT32, 1, (float[]){1.5F, -2}, 8);
}

static void reports_failed_writes(void **state) {
    (void)state;
    tenon_value_set_int(value, 1);
    assert_int_equal(tenon_value_save_npy(value, path), TENON_ERROR_TYPE);
    assert_message_has("not int");
    // The small tensor fails only when the file is closed; the large one while it is written.
    static uint8_t data[1 << 16];
    for (int64_t size = 1; size <= (int64_t)sizeof data; size *= 256) {
        save(TENON_UINT8, 1, &size, NULL, data);
        assert_int_equal(tenon_value_save_npy(value, "/dev/full"), TENON_ERROR_IO);
        assert_message_has("cannot write /dev/full: No space left");
    }
    assert_int_equal(tenon_value_save_npy(value, "tests/absent/0.npy"), TENON_ERROR_IO);
    assert_message_has("tests/absent/0.npy: No such file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_version),
        cmocka_unit_test(reads_fortran_order_as_strides),
        cmocka_unit_test(reads_either_byte_order),
        cmocka_unit_test(reads_no_dimensions_and_no_elements),
        cmocka_unit_test(reads_headers_of_other_writers),
        cmocka_unit_test(reads_any_true_byte_as_one),
        cmocka_unit_test(refuses_bad_headers),
        cmocka_unit_test(refuses_other_files),
        cmocka_unit_test(refuses_a_file_cut_anywhere),
        cmocka_unit_test(writes_what_numpy_writes),
        cmocka_unit_test(every_dtype_comes_back),
        cmocka_unit_test(writes_any_strides_in_row_major_order),
        cmocka_unit_test(writes_bfloat16_as_float32),
        cmocka_unit_test(reports_failed_writes),
    };
    return cmocka_run_group_tests(tests, create_file_and_value, remove_file_and_value);
}
