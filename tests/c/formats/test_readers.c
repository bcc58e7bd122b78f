// What the readers of files must bear that only C can arrange.
#include "support.h"

#include "code/bundle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// ---- Bundles whose checksum is right ----

static const char GRAPH[] = "graph(%x : Tensor):\n"
                            "  %y : Tensor = aten::relu(%x)\n"
                            "  return (%y)\n";

static void save_bundle(const char *path) {
    Run run = run_open(GRAPH);
    tenon_bundle *bundle = NULL;
    bind_counting(run, 0, SIZES(8));
    assert_ok(tenon_bundle_create(run.model, &bundle));
    assert_ok(tenon_bundle_add_call(bundle, run.instance));
    assert_ok(tenon_bundle_save(bundle, path));
    tenon_bundle_destroy(bundle);
    run_close(run);
}

static void cut_values(const char *path, size_t length) {
    Bundle bundle = {0};
    bundle_read(&bundle, bundle_file(&bundle.arena, path), path);
    for (int i = 1; i < bundle.records.count; i += 2)
        if (bundle.records.items[i].length > length)
            bundle.records.items[i].length = length;
    bundle_write(&bundle.arena, &bundle, path);
    arena_free(&bundle.arena);
}

// A routine starts with a heading of 16 bytes.
static void a_routine_with_no_code_is_refused(void **state) {
    (void)state;
    char path[] = "/tmp/tenon-bundle-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    save_bundle(path);
    for (int length = 16; length >= 0; length -= 4) {
        tenon_options *options = NULL;
        Run run = {0};
        cut_values(path, (size_t)length);
        assert_ok(tenon_options_create(&options));
        assert_ok(tenon_options_set(options, TENON_OPTION_STRICT, 1));
        assert_ok(tenon_model_parse(GRAPH, strlen(GRAPH), NULL, options, &run.model));
        assert_ok(tenon_model_use_bundle(run.model, path));
        assert_ok(tenon_instance_create(run.model, &run.instance));
        bind_counting(run, 0, SIZES(8));
        assert_run_fails(run, TENON_ERROR_UNSUPPORTED, "the saved code of fused_relu is damaged");
        run_close(run);
        tenon_options_destroy(options);
    }
    remove(path);
}

// ---- A program that uses Jansson too ----

#ifdef TENON_MODEL_FILES
#include <jansson.h>

static atomic_int allocated, released, loading;

static void *allocate(size_t bytes) {
    allocated++;
    return malloc(bytes);
}

static void release(void *memory) {
    released++;
    free(memory);
}

static void *load_often(void *status) {
    for (int i = 0; i < 50; i++) {
        if (*(tenon_status *)status != TENON_OK)
            break;
        tenon_model *model = NULL;
        *(tenon_status *)status = tenon_model_load("tests/models/running.pt2", NULL, &model);
        tenon_model_destroy(model);
    }
    loading--;
    return NULL;
}

static void a_program_keeps_its_json_allocator(void **state) {
    (void)state;
    enum { THREADS = 2 };
    pthread_t threads[THREADS];
    tenon_status statuses[THREADS] = {TENON_OK};
    json_set_alloc_funcs(allocate, release);
    loading = THREADS;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, load_often, &statuses[i]), 0);
    int own = 0;
    for (; loading; own++)
        json_decref(json_integer(own));
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(statuses[i], TENON_OK);
    }
    assert_int_equal(allocated, own);
    assert_int_equal(released, own);
    json_malloc_t allocator = NULL;
    json_get_alloc_funcs(&allocator, NULL);
    assert_true(allocator == allocate);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_routine_with_no_code_is_refused),
#ifdef TENON_MODEL_FILES
        cmocka_unit_test(a_program_keeps_its_json_allocator),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
