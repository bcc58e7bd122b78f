// A temporary file and a value, as the setup and teardown of a group of cmocka tests.
#pragma once

#include "tenon.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char path[] = P_tmpdir "/tenon-tensors-XXXXXX";
static tenon_value *value;

static int create_file_and_value(void **state) {
    (void)state;
    int descriptor = mkstemp(path);
    return descriptor < 0 || close(descriptor) != 0 || tenon_value_create(&value) != TENON_OK;
}

static int remove_file_and_value(void **state) {
    (void)state;
    tenon_value_destroy(value);
    return unlink(path);
}
