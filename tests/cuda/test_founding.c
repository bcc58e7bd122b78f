// What PyTorch's fusers for CUDA promised: scalars as parameters, shared kernels, one device in a
// kernel, and the interpreter when there is no code.
#include "twins.h"

#include "base/element/dtype.h"

#include <cuda.h>
#include <nvrtc.h>

static int compilations(void) {
    return stand_in_calls("nvrtcCompileProgram");
}

// ---- Scalars ----

static const char SCALED[] = GRAPH("%x, %p : Scalar", "%square = aten::mul(%x, %x)\n"
                                                      "%sum = aten::add(%square, %x)\n"
                                                      "%y = aten::mul(%sum, %p)\n"
                                                      "return (%y)");

static void assert_one_kernel_scales(Twins t, bool is_int, double p) {
    for (int i = 0; i < 2; i++) {
        tenon_value *value =
            tenon_instance_argument(i ? t.tested.instance : t.reference.instance, 1);
        if (is_int)
            tenon_value_set_int(value, (int64_t)p);
        else
            tenon_value_set_float(value, p);
    }
    assert_int_equal(assert_twins_agree(t), 1);
}

// The last two differ only beyond float32's precision.
static void a_float_argument_is_a_parameter_at_full_precision(void) {
    static const double FACTORS[] = {3, -0.25, 0, 1, 1e30, 0.1, 0.1 + 1e-15};
    static const tenon_dtype DTYPES[] = {TENON_FLOAT32, TENON_FLOAT64};
    Twins t = twins_open(SCALED);
    for (int d = 0; d < COUNT_OF(DTYPES); d++) {
        bind_tensor(t, 0, GPU_0, DTYPES[d], SIZES(4, 9));
        for (int i = 0; i < COUNT_OF(FACTORS); i++)
            assert_one_kernel_scales(t, false, FACTORS[i]);
        assert_int_equal(compilations(), d + 1);
    }
    twins_close(t);
}

static void the_kind_of_a_scalar_is_guarded(void) {
    Twins t = twins_open(SCALED);
    bind_tensor(t, 0, GPU_0, TENON_INT32, SIZES(4, 9));
    for (int i = 0; i < 6; i++) {
        bool is_int = i % 2;
        assert_one_kernel_scales(t, is_int, i + 0.5);
        assert_int_equal(tenon_value_dtype(result_of(t, 0)), is_int ? TENON_INT32 : TENON_FLOAT32);
    }
    assert_int_equal(compilations(), 2);
    twins_close(t);
}

// ---- Fusion ----

static void equal_groups_share_one_kernel(void) {
    Twins t = twins_open(GRAPH("%a, %b", "%aa = aten::mul(%a, %a)\n"
                                         "%y = aten::add(%aa, %a)\n"
                                         "%home = aten::cpu(%y)\n"
                                         "%bb = aten::mul(%b, %b)\n"
                                         "%z = aten::add(%bb, %b)\n"
                                         "return (%home, %z)"));
    bind_floats(t, 0, GPU_0, SIZES(4, 9));
    bind_floats(t, 1, GPU_0, SIZES(4, 9));
    assert_twins_agree(t);
    assert_int_equal(stand_in_launches(), 2);
    assert_int_equal(compilations(), 1);
    twins_close(t);
}

static void chunk_and_cat_fuse(void) {
    Twins t = twins_open(GRAPH("%x", "%halves : Tensor[] = aten::chunk(%x, %2, %1)\n"
                                     "%a, %b = prim::ListUnpack(%halves)\n"
                                     "%p = aten::mul(%a, %b)\n"
                                     "%s = aten::add(%a, %b)\n"
                                     "%both : Tensor[] = prim::ListConstruct(%p, %s)\n"
                                     "%y = aten::cat(%both, %0)\n"
                                     "return (%y)"));
    bind_floats(t, 0, GPU_0, SIZES(5, 14));
    assert_int_equal(assert_twins_agree(t), 1);
    twins_close(t);
}

// Twice an element is beyond float16, and so is the sum of any two.
static void half_inputs_compute_in_float(void) {
    enum { LARGE = 60000 };
    Twins t = twins_open(GRAPH("%x", "%y = aten::sub(%x, %x, %2)\n"
                                     "%z = aten::mean(%y)\n"
                                     "return (%z)"));
    bind_tensor(t, 0, GPU_0, TENON_FLOAT16, SIZES(4, 8));
    const tenon_value *x = tenon_instance_argument(t.reference.instance, 0);
    for (int64_t i = 0; i < (int64_t)tenon_value_count(x); i++)
        scalar_store(TENON_FLOAT16, tenon_value_data(x), i, scalar_from_int(TENON_FLOAT16, LARGE));
    copy_argument(t, 0, GPU_0, 0);
    assert_int_equal(assert_twins_agree(t), 1);
    assert_int_equal(tenon_value_dtype(result_of(t, 0)), TENON_FLOAT16);
    Arena arena = {0};
    Scalar mean = scalar_load(TENON_FLOAT16, read_memory(&arena, result_of(t, 0)), 0);
    assert_int_equal(scalar_to_int(TENON_FLOAT16, mean), -LARGE);
    arena_free(&arena);
    twins_close(t);
}

static void the_gradient_of_a_broadcast_input_is_summed_back_to_size(void) {
    Twins t = twins_open(GRAPH("%gradient, %x, %bias", "%size : int[] = aten::size(%bias)\n"
                                                       "%p = aten::mul(%gradient, %x)\n"
                                                       "%y = aten::_grad_sum_to_size(%p, %size)\n"
                                                       "return (%y)"));
    bind_floats(t, 0, GPU_0, SIZES(5, 6, 7));
    bind_floats(t, 1, GPU_0, SIZES(5, 6, 7));
    bind_floats(t, 2, GPU_0, SIZES(6, 1));
    assert_int_equal(assert_twins_agree(t), 1);
    assert_int_equal(tenon_value_count(result_of(t, 0)), 6);
    twins_close(t);
}

static void the_outputs_of_one_kernel_may_have_different_shapes(void) {
    Twins t = twins_open(GRAPH("%x", "%y = aten::mul(%x, %x)\n"
                                     "%z = aten::sum(%y, %along_1)\n"
                                     "return (%y, %z)"));
    bind_floats(t, 0, GPU_0, SIZES(5, 14));
    assert_int_equal(assert_twins_agree(t), 1);
    twins_close(t);
}

// ---- Devices ----

static void interleaved_work_gives_one_kernel_for_each_device(void) {
    static const tenon_device DEVICES[] = {TENON_CPU, GPU_0, GPU_1};
    Twins t = twins_open(GRAPH("%a, %b, %c", "%aa = aten::mul(%a, %a)\n"
                                             "%bb = aten::mul(%b, %b)\n"
                                             "%cc = aten::mul(%c, %c)\n"
                                             "%x = aten::add(%aa, %a)\n"
                                             "%y = aten::add(%bb, %b)\n"
                                             "%z = aten::add(%cc, %c)\n"
                                             "return (%x, %y, %z)"));
    for (size_t i = 0; i < COUNT_OF(DEVICES); i++)
        bind_floats(t, i, DEVICES[i], SIZES(4, 9));
    assert_int_equal(assert_twins_agree(t), 3);
    assert_int_equal(stand_in_launches(), 2);
    assert_int_not_equal(stand_in_launch(0)->device, stand_in_launch(1)->device);
    assert_int_equal(stand_in_calls("cuMemcpyAsync"), 0);
    for (size_t i = 0; i < COUNT_OF(DEVICES); i++)
        assert_int_equal(tenon_value_device(result_of(t, i)), DEVICES[i]);
    assert_explains(t, "cuda:0, sm_80");
    assert_explains(t, "cuda:1, sm_90");
    assert_explains(t, "__global__");
    twins_close(t);
}

static void a_cpu_tensor_with_no_dimensions_joins_a_cuda_kernel(void) {
    for (size_t scalar = 0; scalar < 2; scalar++) {
        Twins t = twins_open(MULTIPLY_ADD);
        bind_floats(t, 1 - scalar, GPU_1, SIZES(4, 9));
        for (int i = 0; i < 4; i++) {
            bind_floats(t, scalar, TENON_CPU, 0, NULL);
            assert_int_equal(assert_twins_agree(t), 1);
            assert_int_equal(tenon_value_device(result_of(t, 0)), GPU_1);
        }
        assert_int_equal(compilations(), scalar + 1);
        twins_close(t);
    }
    assert_int_equal(stand_in_calls("cuMemcpyAsync"), 0);
}

static void other_mixtures_of_devices_are_refused(void) {
    static const struct {
        const char *graph;
        tenon_device devices[2];
        int ranks[2];
    } MIXTURES[] = {
        {MULTIPLY_ADD, {GPU_0, TENON_CPU}, {2, 2}},
        {MULTIPLY_ADD, {TENON_CPU, GPU_0}, {1, 2}},
        {MULTIPLY_ADD, {GPU_0, GPU_1}, {2, 2}},
        {MULTIPLY_ADD, {GPU_0, GPU_1}, {2, 0}},
        {MULTIPLY_ADD, {TENON_CPU, GPU_0}, {2, 0}},
        {GRAPH("%x, %y", "%z = aten::mm(%x, %y)\nreturn (%z)"), {GPU_0, GPU_1}, {2, 2}},
        {GRAPH("%x, %y", "%z = aten::add_(%x, %y)\nreturn (%z)"), {TENON_CPU, GPU_0}, {0, 0}},
        {GRAPH("%x, %y", "%both : Tensor[] = prim::ListConstruct(%x, %y)\n"
                         "%z = aten::cat(%both)\nreturn (%z)"),
         {GPU_0, TENON_CPU},
         {2, 2}},
    };
    for (int i = 0; i < COUNT_OF(MIXTURES); i++) {
        Twins t = twins_open(MIXTURES[i].graph);
        for (size_t input = 0; input < 2; input++)
            bind_floats(t, input, MIXTURES[i].devices[input], MIXTURES[i].ranks[input],
                        (int64_t[]){3, 3});
        if (tenon_instance_run(t.tested.instance) == TENON_OK)
            fail_msg("mixture %d ran", i);
        assert_contains(tenon_last_error(), "expected all tensors to be on the same device");
        twins_close(t);
    }
    assert_int_equal(stand_in_launches(), 0);
}

// ---- The interpreter ----

// It writes to every other column of an argument, and has a result too.
static Twins open_writing(bool is_strict) {
    Twins t = twins_open_with(GRAPH("%x, %y", "%part = aten::slice(%x, %1, %1, %none, %2)\n"
                                              "%p = aten::mul(%part, %y)\n"
                                              "%written = aten::add_(%part, %p)\n"
                                              "return (%p)"),
                              TENON_OPTION_STRICT, is_strict);
    bind_floats(t, 0, GPU_1, SIZES(5, 14));
    bind_floats(t, 1, GPU_1, SIZES(7));
    return t;
}

static void assert_falls_back_when_failing(const char *function, int code, const char *reason) {
    Twins strict = open_writing(true);
    stand_in_fail(function, 1, code);
    assert_run_fails(strict.tested, TENON_ERROR_UNSUPPORTED, reason);
    assert_contains(tenon_last_error(), "strict mode forbids the interpreter");
    assert_int_equal(take_warning_count(), 0);
    twins_close(strict);

    Twins t = open_writing(false);
    assert_ok(tenon_instance_set_stream(t.tested.instance, GPU_1, stand_in_create_stream(1)));
    stand_in_fail(function, 1, code);
    for (int i = 0; i < 3; i++)
        assert_twins_agree(t);
    assert_int_equal(tenon_value_device(result_of(t, 0)), GPU_1);
    assert_true(tenon_value_was_written(tenon_instance_argument(t.tested.instance, 0)));
    // An explanation makes a plan of its own.
    stand_in_fail(function, 1, code);
    assert_explains(t, "interpreted");
    assert_int_equal(stand_in_launches(), 0);
    assert_int_equal(take_warning_count(), 1);
    assert_contains(last_message(), reason);
    twins_close(t);
}

static void a_kernel_that_does_not_compile_is_interpreted(void) {
    assert_falls_back_when_failing("nvrtcCompileProgram", NVRTC_ERROR_COMPILATION,
                                   "NVRTC could not compile a kernel for sm_90");
}

static void a_kernel_that_does_not_load_is_interpreted(void) {
    assert_falls_back_when_failing("cuModuleLoadData", CUDA_ERROR_INVALID_IMAGE,
                                   "device kernel image is invalid");
}

static void an_interpreted_kernel_keeps_its_place_among_compiled_ones(void) {
    for (int failing = 1; failing <= 2; failing++) {
        Twins t = twins_open_with(GRAPH("%x", "%rows = aten::sum(%x, %along_1)\n"
                                              "%y = aten::cumsum(%rows, %0)\n"
                                              "return (%y)"),
                                  TENON_OPTION_STRICT, 0);
        bind_floats(t, 0, TENON_CUDA(failing - 1), SIZES(33, 33));
        assert_ok(tenon_instance_set_stream(t.tested.instance, TENON_CUDA(failing - 1),
                                            stand_in_create_stream(failing - 1)));
        stand_in_fail("cuModuleLoadData", failing, CUDA_ERROR_INVALID_IMAGE);
        assert_int_equal(assert_twins_agree(t), 2);
        assert_int_equal(stand_in_launches(), failing);
        twins_close(t);
    }
    assert_int_equal(take_warning_count(), 1);
}

static void the_interpreter_that_is_asked_for_gives_no_warning(void) {
    Twins t = twins_open_with(MULTIPLY_ADD, TENON_OPTION_INTERPRET, 1);
    bind_floats(t, 0, GPU_0, SIZES(4, 9));
    bind_floats(t, 1, GPU_0, SIZES(9));
    assert_twins_agree(t);
    assert_int_equal(compilations(), 0);
    assert_int_equal(take_warning_count(), 0);
    twins_close(t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(a_float_argument_is_a_parameter_at_full_precision),
        gpu_test(the_kind_of_a_scalar_is_guarded),
        gpu_test(equal_groups_share_one_kernel),
        gpu_test(chunk_and_cat_fuse),
        gpu_test(half_inputs_compute_in_float),
        gpu_test(the_gradient_of_a_broadcast_input_is_summed_back_to_size),
        gpu_test(the_outputs_of_one_kernel_may_have_different_shapes),
        gpu_test(interleaved_work_gives_one_kernel_for_each_device),
        gpu_test(a_cpu_tensor_with_no_dimensions_joins_a_cuda_kernel),
        gpu_test(other_mixtures_of_devices_are_refused),
        gpu_test(a_kernel_that_does_not_compile_is_interpreted),
        gpu_test(a_kernel_that_does_not_load_is_interpreted),
        gpu_test(an_interpreted_kernel_keeps_its_place_among_compiled_ones),
        gpu_test(the_interpreter_that_is_asked_for_gives_no_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
