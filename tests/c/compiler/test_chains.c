// Any chain of products and work along rows can run band by band, not only those that the
// partitioner finds worth it. So these tests chain all of a draft's kernels themselves, and compare
// the result with that of the draft as it was.
#include "drafts.h"
#include "support.h"

#include "run/link/link.h"
#include "target/nest.h"

#include <string.h>

// A layer with frozen bfloat16 weights, a maximum along rows, a layer with frozen float32 weights,
// and another maximum. All the numbers are whole, so the order of a sum does not matter.
static const char LAYERS[] =
    "graph(%x : Float(1001, 48), %frozen_up : BFloat16(400, 48), %frozen_down : Float(40, 400)):\n"
    "  %none : NoneType = prim::Constant()\n"
    "  %true : bool = prim::Constant[value=1]()\n"
    "  %last : int[] = prim::Constant[value=[1]]()\n"
    "  %up : Tensor = aten::type_as(%frozen_up, %x)\n"
    "  %wide : Tensor = aten::linear(%x, %up, %none)\n"
    "  %peak : Tensor = aten::amax(%wide, %last, %true)\n"
    "  %below : Tensor = aten::sub(%wide, %peak)\n"
    "  %narrow : Tensor = aten::linear(%below, %frozen_down, %none)\n"
    "  %top : Tensor = aten::amax(%narrow, %last, %true)\n"
    "  %y : Tensor = aten::sub(%narrow, %top)\n"
    "  return (%y)\n";

enum { ROWS = 1001, COLUMNS = 40 };

static const Draft *chain_everything(Arena *arena, const Draft *draft) {
    Chain chain = {.rows = ROWS};
    for (int i = 0; i < draft->partition->groups.count; i++) {
        PUSH(arena, chain.members, (Member){&draft->kernels.items[i], .number = i});
        EACH (const Store, store, draft->kernels.items[i].group->stores)
            if (store->reason != REASON_RESULT)
                PUSH(arena, chain.passed, store->owner);
    }
    assert_int_equal(chain.members.count, 4);
    assert_true(chain_find_rows(draft->g, &chain));
    Draft *chained = arena_copy(arena, draft, sizeof *draft);
    chained->launches = (Chains){0};
    PUSH(arena, chained->launches, chain);
    chained->memory =
        plan_memory(arena, draft->partition, chained->launches, &draft->region->live_outs);
    return chained;
}

typedef struct Trying {
    Drafted drafted;
    Sizing sizing;
    bool interpret;
} Trying;

// Leaves the result in the frame, and returns how many arguments were packed.
static int link_and_run(Trying *t, const Draft *draft) {
    Drafted *d = &t->drafted;
    Widener widener = {.history = &d->model->shared->history};
    LinkRequest request = {widen_draft(&d->arena, widener, draft, t->sizing),
                           d->model->shared,
                           &d->model->originals,
                           machine_native(),
                           .interpret = t->interpret,
                           .strict = true,
                           .may_compile = true};
    Plan *plan = link_draft(&request);
    int packed = 0;
    EACH (const Launch, launch, plan->launches)
        for (int i = 0; i < launch->arguments.count; i++)
            packed += code_packer(launch->code, i) != NULL;
    assert_ok(workspace_reserve(&d->instance->workspace, plan));
    assert_ok(instance_find_modes(d->instance, ALL_MODES));
    assert_true(plan_matches(d->instance, plan));
    assert_ok(plan_execute(d->instance, plan));
    plan_destroy(plan);
    return packed;
}

static void compare(void *context) {
    Trying *t = context;
    Drafted *d = &t->drafted;
    const Datum *result = &d->instance->frame[d->model->graph->body.results.items[0]];
    size_t bytes = sizeof(float[ROWS][COLUMNS]);
    link_and_run(t, d->draft);
    const float *expected = arena_copy(&d->arena, result->tensor->data, bytes);
    assert_true(expected[0] < 0 || expected[1] < 0);
    memset(result->tensor->data, 0, bytes);

    const Draft *chained = chain_everything(&d->arena, d->draft);
    assert_int_equal(chained->memory.slabs.items[0].bytes, 0);
    assert_int_equal(link_and_run(t, chained), t->interpret ? 0 : 2);
    assert_memory_equal(result->tensor->data, expected, bytes);
}

static void try_layers(Sizing sizing, bool interpret) {
    Trying t = {.sizing = sizing, .interpret = interpret};
    drafted_begin(&t.drafted, LAYERS, strlen(LAYERS), policy_for(sizing));
    assert_ok(attempt(compare, &t));
    drafted_end(&t.drafted);
}

static void a_chain_may_have_frozen_and_narrow_factors(void **state) {
    (void)state;
    try_layers(SIZING_EXACT, false);
}

static void such_a_chain_may_be_widened(void **state) {
    (void)state;
    try_layers(SIZING_GENERAL, false);
}

static void such_a_chain_may_be_interpreted(void **state) {
    (void)state;
    try_layers(SIZING_EXACT, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_may_have_frozen_and_narrow_factors),
        cmocka_unit_test(such_a_chain_may_be_widened),
        cmocka_unit_test(such_a_chain_may_be_interpreted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
