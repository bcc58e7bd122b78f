// Each allocation in turn fails, in reading, compiling and running a model. The result must be
// right, or else the status must say that memory ran out. Under `make sanitize`, nothing may leak
// either. Allocations inside the libraries that read files fail too: they are linked statically.
#include "support.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_int countdown; // the allocation that brings it to 0 fails

static bool fails_now(void) {
    int before = countdown > 0 ? countdown-- : 0;
    if (before == 1)
        errno = ENOMEM;
    return before == 1;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define FALLIBLE(Result, name, parameters, arguments, failure)                                     \
    Result __real_##name parameters;                                                               \
    Result __wrap_##name parameters;                                                               \
    Result __wrap_##name parameters {                                                              \
        return fails_now() ? failure : __real_##name arguments;                                    \
    }

FALLIBLE(void *, malloc, (size_t bytes), (bytes), NULL)
FALLIBLE(void *, calloc, (size_t count, size_t bytes), (count, bytes), NULL)
FALLIBLE(void *, realloc, (void *memory, size_t bytes), (memory, bytes), NULL)
FALLIBLE(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes), NULL)
FALLIBLE(int, posix_memalign, (void **memory, size_t alignment, size_t bytes),
         (memory, alignment, bytes), ENOMEM)
// The C library's own allocations are out of the linker's reach.
FALLIBLE(FILE *, fopen, (const char *path, const char *mode), (path, mode), NULL)
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

enum { SIDE = 24 };

// A folded and packed weight, a plain C step, a loop between regions, a list and a string.
static const char PROGRAM[] =
    "graph(%x : Tensor, %weight : Tensor):\n"
    "  %one : int = prim::Constant[value=1]()\n"
    "  %turns : int = prim::Constant[value=40]()\n"
    "  %true : bool = prim::Constant[value=1]()\n"
    "  %folded : Tensor = aten::abs(%weight)\n"
    "  %product : Tensor = aten::mm(%x, %folded)\n"
    "  %sorted : Tensor, %order : Tensor = aten::sort(%product, %one, %true)\n"
    "  %rows : Tensor[] = prim::ListConstruct()\n"
    "  prim::Loop(%turns, %true)\n"
    "    block0(%i : int):\n"
    "      %row : Tensor = aten::add(%sorted, %i)\n"
    "      %more : Tensor[] = aten::append(%rows, %row)\n"
    "      -> (%true)\n"
    "  %all : Tensor = aten::cat(%rows)\n"
    "  %peak : Tensor = aten::max(%all)\n"
    "  %name : str = aten::str(%turns)\n"
    "  return (%peak, %name)\n";

typedef struct Scene {
    bool interprets;
    const char *model_path;  // one of tests/models, or NULL for PROGRAM
    const char *bundle_path; // to write and then to use, or NULL
    tenon_options *options;
    tenon_value *weight;
    tenon_bundle *bundle;
    Run run;
    char *text;
} Scene;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tenon_status status = (call);                                                              \
        if (status != TENON_OK)                                                                    \
            return status;                                                                         \
    } while (0)

static float ones[SIDE * SIDE];

static tenon_status load_program(Scene *s) {
    TRY(tenon_model_load_memory(PROGRAM, strlen(PROGRAM), "program", s->options, &s->run.model));
    TRY(tenon_value_set_tensor(s->weight, TENON_FLOAT32, SIZES(SIDE, SIDE), NULL, ones, NULL,
                               NULL));
    return tenon_model_freeze_input(s->run.model, 1, s->weight);
}

static tenon_status open_model(Scene *s, bool uses_bundle) {
    TRY(s->model_path ? tenon_model_load(s->model_path, s->options, &s->run.model)
                      : load_program(s));
    TRY(uses_bundle ? tenon_model_use_bundle(s->run.model, s->bundle_path) : TENON_OK);
    TRY(tenon_instance_create(s->run.model, &s->run.instance));
    return tenon_value_set_tensor(tenon_instance_argument(s->run.instance, 0), TENON_FLOAT32,
                                  SIZES(SIDE, SIDE), NULL, ones, NULL, NULL);
}

static void close_model(Scene *s) {
    tenon_bundle_destroy(s->bundle);
    run_close(s->run);
    s->bundle = NULL;
    s->run = (Run){0};
}

static tenon_status play(Scene *s) {
    TRY(tenon_options_create(&s->options));
    TRY(tenon_options_set(s->options, TENON_OPTION_STRICT, 1));
    TRY(tenon_options_set(s->options, TENON_OPTION_INTERPRET, s->interprets));
    TRY(tenon_value_create(&s->weight));
    if (s->bundle_path) {
        TRY(open_model(s, false));
        TRY(tenon_bundle_create(s->run.model, &s->bundle));
        TRY(tenon_bundle_add_call(s->bundle, s->run.instance));
        TRY(tenon_bundle_save(s->bundle, s->bundle_path));
        close_model(s);
    }
    TRY(open_model(s, s->bundle_path));
    return tenon_instance_explain(s->run.instance, TENON_DETAIL_KERNELS | TENON_DETAIL_PICTURE,
                                  &s->text);
}

static void assert_right(const Scene *s) {
    if (s->model_path) {
        const tenon_value *peak = tenon_value_item(tenon_instance_result(s->run.instance, 0), 0);
        assert_int_equal(tenon_value_count(peak), 4);
        for (int i = 0; i < 4; i++)
            assert_float_equal(((const float *)tenon_value_data(peak))[i], SIDE * SIDE + 1, 0);
        return;
    }
    assert_float_equal(*result_floats(s->run, 0), SIDE + 39, 0);
    assert_string_equal(tenon_value_string(tenon_instance_result(s->run.instance, 1)), "40");
}

// Ends the countdown from n, and returns whether that allocation was reached.
static bool check_status(tenon_status status, int n) {
    bool was_reached = countdown == 0;
    countdown = 0;
    if (status != TENON_OK && (status != TENON_ERROR_MEMORY || !was_reached))
        fail_msg("allocation %d gave status %d: %s", n, (int)status, tenon_last_error());
    if (status != TENON_OK)
        assert_contains(tenon_last_error(), "memory");
    return was_reached;
}

// An instance whose run has failed must work at the next.
static bool fail_nth(Scene s, int n) {
    countdown = n;
    tenon_status status = play(&s);
    bool was_reached = check_status(status, n);
    if (status != TENON_OK && s.run.instance &&
        tenon_value_count(tenon_instance_argument(s.run.instance, 0))) {
        assert_ok(tenon_instance_run(s.run.instance));
        status = TENON_OK;
    }
    if (status == TENON_OK)
        assert_right(&s);
    tenon_text_free(s.text);
    close_model(&s);
    tenon_value_destroy(s.weight);
    tenon_options_destroy(s.options);
    tenon_trim();
    return was_reached;
}

static void fail_each(Scene scene) {
    int n = 1;
    while (fail_nth(scene, n))
        n++;
    assert_true(n > 20);
    print_message("%d allocations failed in turn\n", n - 1);
}

static void with_the_interpreter(void **state) {
    (void)state;
    fail_each((Scene){.interprets = true});
}

static void with_generated_code(void **state) {
    (void)state;
    fail_each((Scene){0});
}

// It compiles three times as much for each of twice as many allocations.
static void long_with_a_bundle(void **state) {
    (void)state;
    char path[] = "/tmp/tenon-bundle-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    fail_each((Scene){.bundle_path = path});
    remove(path);
}

#ifdef TENON_MODEL_FILES
static void with_an_export(void **state) {
    (void)state;
    fail_each((Scene){.interprets = true, .model_path = "tests/models/running.pt2"});
}

static void with_torchscript(void **state) {
    (void)state;
    fail_each((Scene){.interprets = true, .model_path = "tests/models/running.pt"});
}

static void long_with_files_and_generated_code(void **state) {
    (void)state;
    fail_each((Scene){.model_path = "tests/models/running.pt2"});
    fail_each((Scene){.model_path = "tests/models/running.pt"});
}
#endif

// The strides make saving gather the elements, and they are too many for a recycled buffer.
static tenon_status save_and_load(tenon_value *saved, tenon_value *loaded, const char *path) {
    TRY(tenon_value_set_tensor(saved, TENON_FLOAT32, SIZES(4, SIDE, SIDE), (int64_t[]){0, 1, SIDE},
                               ones, NULL, NULL));
    TRY(tenon_value_save_npy(saved, path));
    return tenon_value_load_npy(loaded, path);
}

static void with_arrays(void **state) {
    (void)state;
    char path[] = "/tmp/tenon-array-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    int n = 0;
    for (bool was_reached = true; was_reached;) {
        tenon_value *saved = NULL, *loaded = NULL;
        assert_ok(tenon_value_create(&saved));
        assert_ok(tenon_value_create(&loaded));
        countdown = ++n;
        tenon_status status = save_and_load(saved, loaded, path);
        was_reached = check_status(status, n);
        if (status == TENON_OK)
            assert_memory_equal(tenon_value_data(loaded), ones, sizeof ones);
        else
            assert_int_equal(tenon_value_kind(loaded), TENON_KIND_NONE);
        tenon_value_destroy(saved);
        tenon_value_destroy(loaded);
    }
    assert_true(n > 5);
    remove(path);
}

#ifdef TENON_MODEL_FILES
static void fail_each_while_loading(const char *path) {
    int n = 0;
    for (bool was_reached = true; was_reached;) {
        tenon_value *loaded = NULL;
        assert_ok(tenon_value_create(&loaded));
        countdown = ++n;
        tenon_status status = tenon_value_load_tensors(loaded, path, NULL);
        was_reached = check_status(status, n);
        assert_int_equal(tenon_value_count(loaded), status == TENON_OK ? 2 : 0);
        tenon_value_destroy(loaded);
    }
    assert_true(n > 3);
}

static void with_named_tensors(void **state) {
    (void)state;
    fail_each_while_loading("tests/models/inputs.npz");
    fail_each_while_loading("tests/models/inputs.safetensors");
}
#endif

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_the_interpreter),
        cmocka_unit_test(with_generated_code),
        cmocka_unit_test(with_arrays),
        cmocka_unit_test(long_with_a_bundle),
#ifdef TENON_MODEL_FILES
        cmocka_unit_test(with_an_export),
        cmocka_unit_test(with_torchscript),
        cmocka_unit_test(with_named_tensors),
        cmocka_unit_test(long_with_files_and_generated_code),
#endif
    };
    for (int i = 0; i < SIDE * SIDE; i++)
        ones[i] = 1;
    // Those are left to `make test-long`.
    if (count < 2 || strcmp(arguments[1], "--long") != 0)
        cmocka_set_skip_filter("long_*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
