// The pattern rewriter, through tenon_rewrite. Graphs are written on few lines and without types;
// results are compared in the same form, with ";" between nodes.
#include "base/text.h"

#include <setjmp.h>
#include <string.h>

#include <cmocka.h>

static Arena arena;

static int free_arena(void **state) {
    (void)state;
    arena_free(&arena);
    return 0;
}

typedef struct Rule {
    const char *pattern;
    const char *replacement;
    tenon_filter_fn filter;
    void *context;
} Rule;

static const char *rewrite(const char *graph, Rule rule) {
    char *text;
    if (tenon_rewrite(graph, rule.pattern, rule.replacement, rule.filter, rule.context, &text))
        fail_msg("%s", tenon_last_error());
    const char *copy = arena_string(&arena, text, strlen(text));
    tenon_text_free(text);
    return copy;
}

// The nodes and results of the rewritten graph, without types and indentation.
static const char *outline(const char *graph, Rule rule) {
    Text text = {.arena = &arena};
    for (const char *at = strstr(rewrite(graph, rule), "):\n  ") + 5; at[1];) {
        if (strncmp(at, " : ", 3) == 0) {
            at += 3 + strcspn(at + 3, " ,)");
        } else if (*at == '\n') {
            text_print(&text, "; ");
            at += strspn(at, "\n ");
        } else {
            text_append(&text, at++, 1);
        }
    }
    return text_string(&text);
}

// Whether the rule, whose replacement has an operator named "fused", changes the graph.
static bool matches(const char *graph, Rule rule) {
    return strstr(rewrite(graph, rule), "::fused") != NULL;
}

static const Rule SIN_NEG = {
    .pattern = "graph(%x): %s = aten::sin(%x) %n = aten::neg(%s) return (%n)",
    .replacement = "graph(%x): %r = my::fused(%x) return (%r)",
};

static const Rule SIN_COS = {
    .pattern = "graph(%x): %s = aten::sin(%x) %c = aten::cos(%x) return (%s, %c)",
    .replacement = "graph(%x): %s, %c = my::fused(%x) return (%s, %c)",
};

// ---- The founding rule ----

static const tenon_value *constant_named(const tenon_match *match, const char *name) {
    for (size_t i = 0; i < tenon_match_count(match); i++)
        if (strcmp(tenon_match_name(match, i), name) == 0)
            return tenon_match_constant(match, i);
    fail_msg("the match has no %s", name);
    return NULL;
}

static bool has_constant_bounds(void *context, const tenon_match *match) {
    (void)context;
    const tenon_value *low = constant_named(match, "low");
    const tenon_value *high = constant_named(match, "high");
    return low && tenon_value_kind(low) != TENON_KIND_NONE && high &&
           tenon_value_kind(high) != TENON_KIND_NONE;
}

static const char *clamp_graph(const char *bounds, const char *between) {
    return arena_print(&arena,
                       "graph(%%x : Tensor, %%p : float, %%q : float):\n"
                       "  %%none : NoneType = prim::Constant()\n"
                       "  %%zero : float = prim::Constant[value=0.]()\n"
                       "  %%one : float = prim::Constant[value=1.]()\n"
                       "  %%y : Tensor = aten::clamp(%%x, %s) # f.py:2:8\n%s"
                       "  %%z : Tensor = aten::nan_to_num(%%y, %%p, %%none, %%none) # f.py:3:11\n"
                       "  return (%%z)\n",
                       bounds, between);
}

static void f8_clamp_and_nan_to_num_join_when_both_bounds_are_constants(void **state) {
    (void)state;
    Rule rule = {"graph(%x, %low, %high, %nan, %posinf, %neginf):\n"
                 "  %y = aten::clamp(%x, %low, %high)\n"
                 "  %z = aten::nan_to_num(%y, %nan, %posinf, %neginf)\n"
                 "  return (%z)",
                 "graph(%x, %low, %high, %nan, %posinf, %neginf):\n"
                 "  %z = my::fused(%x, %low, %high, %nan)\n"
                 "  return (%z)",
                 has_constant_bounds, NULL};
    assert_string_equal(rewrite(clamp_graph("%zero, %one", ""), rule),
                        "graph(%x : Tensor,\n"
                        "      %p : float,\n"
                        "      %q : float):\n"
                        "  %zero : float = prim::Constant[value=0.]()\n"
                        "  %one : float = prim::Constant[value=1.]()\n"
                        "  %z : Tensor = my::fused(%x, %zero, %one, %p) # f.py:3:11\n"
                        "  return (%z)\n");
    assert_false(matches(clamp_graph("%p, %q", ""), rule));
    assert_false(matches(clamp_graph("%zero, %q", ""), rule));
    assert_false(matches(clamp_graph("%none, %one", ""), rule));
    assert_false(matches(clamp_graph("%zero, %none", ""), rule));
    assert_false(matches(clamp_graph("%none, %none", ""), rule));
    assert_false(matches(clamp_graph("%zero, %one", "  %w = aten::mul_(%x, %p)\n"), rule));
}

// ---- Matching ----

static bool describe_match(void *context, const tenon_match *match) {
    size_t count = tenon_match_count(match);
    for (size_t i = 0; i < count; i++) {
        const tenon_value *constant = tenon_match_constant(match, i);
        text_print(context, "%s=%s:%s:%d ", tenon_match_name(match, i),
                   tenon_match_target(match, i), tenon_match_type(match, i),
                   constant ? (int)tenon_value_int(constant) : -1);
    }
    assert_null(tenon_match_name(match, count));
    assert_null(tenon_match_target(match, count));
    assert_null(tenon_match_type(match, count));
    assert_null(tenon_match_constant(match, count));
    return false;
}

static void the_filter_sees_each_bound_value(void **state) {
    (void)state;
    Text seen = {.arena = &arena};
    Rule rule = {"graph(%x, %k, %unused): %y = aten::mul(%x, %k) return (%y)",
                 "graph(%x, %k, %unused): %y = my::fused(%x) return (%y)", describe_match, &seen};
    assert_false(matches("graph(%a : Float(2:1)): %c = prim::Constant[value=7]() "
                         "%b = aten::mul(%a, %c) return (%b)",
                         rule));
    assert_string_equal(text_string(&seen),
                        "x=a:Float(2, strides=[1]):-1 k=c:int:7 y=b:Tensor:-1 ");
}

static void matches_do_not_overlap(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %a = aten::neg(%x) %b = aten::neg(%a) return (%b)",
                 .replacement = "graph(%x): return (%x)"};
    assert_string_equal(outline("graph(%0): %1 = aten::neg(%0) %2 = aten::neg(%1) "
                                "%3 = aten::neg(%2) %4 = aten::neg(%3) %5 = aten::neg(%4) "
                                "return (%5, %4)",
                                rule),
                        "%5 = aten::neg(%0); return (%5, %0)");
}

static void an_intermediate_used_elsewhere_prevents_a_match(void **state) {
    (void)state;
    const char *start = "graph(%x): %s = aten::sin(%x) %n = aten::neg(%s)";
    assert_true(matches(arena_print(&arena, "%s return (%%n, %%x)", start), SIN_NEG));
    assert_false(matches(arena_print(&arena, "%s return (%%n, %%s)", start), SIN_NEG));
    assert_false(
        matches(arena_print(&arena, "%s %%c = aten::cos(%%s) return %%n", start), SIN_NEG));
    assert_false(
        matches(arena_print(&arena, "%s = a::b() block0(): -> (%%s) return ()", start), SIN_NEG));
}

static void variables_bind_consistently(void **state) {
    (void)state;
    Rule square = {.pattern = "graph(%x): %y = aten::mul(%x, %x) return (%y)",
                   .replacement = SIN_NEG.replacement};
    assert_true(matches("graph(%a, %b): %c = aten::mul(%a, %a) return (%c)", square));
    assert_false(matches("graph(%a, %b): %c = aten::mul(%a, %b) return (%c)", square));

    Rule scaled = {.pattern = "graph(%x, %k): %s = aten::sin(%x) %y = aten::mul(%s, %k) return %y",
                   .replacement = "graph(%x, %k): %y = my::fused(%x, %k) return %y"};
    assert_true(matches("graph(%a): %s = aten::sin(%a) %y = aten::mul(%s, %a) return %y", scaled));
    assert_false(matches("graph(%a): %s = aten::sin(%a) %y = aten::mul(%s, %s) return %y", scaled));
}

static bool constants_match(const char *in_pattern, const char *in_graph) {
#define TIMES_CONSTANT "graph(%%x): %%k = prim::Constant%s() %%y = aten::mul(%%x, %%k) return (%%y)"
    Rule rule = {.pattern = arena_print(&arena, TIMES_CONSTANT, in_pattern),
                 .replacement = SIN_NEG.replacement};
    return matches(arena_print(&arena, TIMES_CONSTANT, in_graph), rule);
}

static void constants_match_equal_constants(void **state) {
    (void)state;
    static const char *const VALUES[] = {"",
                                         "[value=1]",
                                         "[value=2]",
                                         "[value=1.]",
                                         "[value=True]",
                                         "[value=0.]",
                                         "[value=-0.]",
                                         "[value=nan]",
                                         "[value='a']",
                                         "[value='b']",
                                         "[value=[1]]",
                                         "[value=[1, 2]]",
                                         "[value=(1, 2)]",
                                         "[value={1}]",
                                         "[value={2}]"};
    for (int i = 0; i < COUNT_OF(VALUES); i++)
        for (int j = 0; j < COUNT_OF(VALUES); j++)
            assert_int_equal(constants_match(VALUES[i], VALUES[j]), i == j);

    Rule rule = {.pattern = "graph(%x): %k = prim::Constant[value=2]() %a = aten::mul(%x, %k) "
                            "%b = aten::pow(%a, %k) return (%b)",
                 .replacement = SIN_NEG.replacement};
    assert_string_equal(outline("graph(%x): %j = prim::Constant[value=2]() %a = aten::mul(%x, %j) "
                                "%k = prim::Constant[value=2]() %b = aten::pow(%a, %k) return (%b)",
                                rule),
                        "%b = my::fused(%x); return (%b)");
    assert_false(matches("graph(%x, %k : int): %a = aten::mul(%x, %k) %b = aten::pow(%a, %k) "
                         "return (%b)",
                         rule));
}

static void only_the_patterns_attributes_are_compared(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %y = prim::GetAttr[name='w'](%x) return (%y)",
                 .replacement = SIN_NEG.replacement};
    assert_true(
        matches("graph(%m): %y = prim::GetAttr[overload='', name='w'](%m) return %y", rule));
    assert_false(matches("graph(%m): %y = prim::GetAttr[name='b'](%m) return %y", rule));
    assert_false(matches("graph(%m): %y = prim::GetAttr(%m) return %y", rule));
}

static void matches_lie_within_one_block(void **state) {
    (void)state;
    assert_string_equal(
        outline("graph(%x, %c): %s = aten::sin(%x) %y = prim::If(%c) "
                "block0(): %n = aten::neg(%s) -> (%n) "
                "block1(): %t = aten::sin(%x) %m = aten::neg(%t) -> (%m) return (%y)",
                SIN_NEG),
        "%s = aten::sin(%x); %y = prim::If(%c); block0():; %n = aten::neg(%s); -> (%n); "
        "block1():; %m = my::fused(%x); -> (%m); return (%y)");
    assert_true(matches("graph(%x): %y = prim::FusionGroup_0(%x) return (%y) "
                        "with prim::FusionGroup_0 = graph(%x): %s = aten::sin(%x) "
                        "%n = aten::neg(%s) return (%n)",
                        SIN_NEG));
}

// ---- Barriers ----

static bool matches_across(const char *node) {
    return matches(arena_print(&arena,
                               "graph(%%x, %%y, %%list : Tensor[], %%i : int): "
                               "%%s = aten::sin(%%x) %s %%n = aten::neg(%%s) return (%%n)",
                               node),
                   SIN_NEG);
}

static void nothing_matches_across_a_barrier(void **state) {
    (void)state;
    static const char *const HARMLESS[] = {
        "%z = prim::Constant[value=1]()",
        "%z = aten::cos(%x)",
        "%z = aten::mul(%y, %x)",
        "%z = aten::add(%y, %x, %i)",
        "%z = aten::where(%y, %y, %x)",
        "%z = aten::__and__(%y, %x)",
        // Here a variable without a type stands for a number.
        "%z = aten::add(%y, %x, %x)",
        "%z = aten::index_select(%y, %x, %y)",
        "%z = aten::transpose(%y, %x, %i)",
        // Tenon lacks this overload.
        "%z = aten::sum(%y, %i, %i, %i, %i)",
    };
    static const char *const BARRIERS[] = {
        "%z = aten::relu_(%x)",
        "%z = aten::__iand__(%x, %y)",
        "%z = aten::append(%list, %y)",
        "%z = aten::_set_item(%list, %i, %y)",
        "%z = aten::mul[overload='out'](%y, %x)",
        "%z = aten::cos(%y, %x)",
        "%z = aten::sum(%y, %x, %x)",
        "%z = aten::add_(%y, %x, %x)",
        "%z = aten::relu_(%y, %i)",
        "= aten::unbind_copy(%y, %i, %list)",
        "%z = aten::mul(%y, %y, %x)",
        "%z = aten::add(%y, %y, %i, %x)",
        "%z = aten::batch_norm(%y, %y, %y, %x, %x, %i, %i, %i, %i)",
        "= prim::SetAttr[name='w'](%y, %x)",
        "= prim::If(%i) block0(): -> () block1(): -> ()",
        "%z = my::mystery(%y)",
    };
    for (int i = 0; i < COUNT_OF(HARMLESS); i++)
        assert_true(matches_across(HARMLESS[i]));
    for (int i = 0; i < COUNT_OF(BARRIERS); i++)
        assert_false(matches_across(BARRIERS[i]));
    assert_true(matches("graph(%x): %a = aten::relu_(%x) %s = aten::sin(%x) %n = aten::neg(%s) "
                        "%b = aten::relu_(%n) return (%n)",
                        SIN_NEG));
}

static void a_pattern_may_write_but_its_write_stays_in_order(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %r = aten::relu_(%x) %n = aten::neg(%r) return (%n)",
                 .replacement = SIN_NEG.replacement};
    assert_true(matches("graph(%x): %r = aten::relu_(%x) %n = aten::neg(%r) return (%n)", rule));
    assert_false(matches("graph(%x): %r = aten::relu_(%x) %c = aten::cos(%x) %n = aten::neg(%r) "
                         "return (%n, %c)",
                         rule));

    rule.pattern = "graph(%x): %n = aten::neg(%x) %r = aten::relu_(%n) return (%r)";
    assert_true(matches("graph(%x): %n = aten::neg(%x) %c = aten::cos(%x) %r = aten::relu_(%n) "
                        "return (%r, %c)",
                        rule));
    assert_false(matches("graph(%x): %n = aten::neg(%x) %c = aten::relu_(%x) %r = aten::relu_(%n) "
                         "return (%r, %c)",
                         rule));
}

static void a_matched_write_keeps_its_order_within_the_match(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %c = aten::cos(%x) %r = aten::relu_(%x) return (%c, %r)",
                 .replacement = SIN_COS.replacement};
    assert_true(matches(rule.pattern, rule));
    assert_false(matches("graph(%x): %r = aten::relu_(%x) %c = aten::cos(%x) return (%c)", rule));
}

// ---- Several outputs ----

static void a_replacement_precedes_the_uses_of_its_outputs(void **state) {
    (void)state;
    assert_string_equal(outline("graph(%x): %c = aten::cos(%x) %u = aten::neg(%c) "
                                "%s = aten::sin(%x) return (%s, %u)",
                                SIN_COS),
                        "%s, %c = my::fused(%x); %u = aten::neg(%c); return (%s, %u)");
    assert_false(
        matches("graph(%x, %y): %s = aten::sin(%x) %c = aten::cos(%y) return ()", SIN_COS));
}

static void a_match_cannot_depend_on_itself(void **state) {
    (void)state;
    Rule rule = {.pattern =
                     "graph(%x, %k): %s = aten::sin(%x) %y = aten::mul(%s, %k) return (%s, %y)",
                 .replacement = "graph(%x, %k): %s, %y = my::fused(%x, %k) return (%s, %y)"};
    assert_false(matches("graph(%x): %s = aten::sin(%x) %k = aten::neg(%s) %y = aten::mul(%s, %k) "
                         "return (%y)",
                         rule));
    // Each of these two matches is fine alone, but each needs an output of the other.
    assert_string_equal(outline("graph(%x): %a = aten::sin(%x) %b = aten::sin(%x) "
                                "%c = aten::mul(%a, %b) %d = aten::mul(%b, %a) return (%c, %d)",
                                rule),
                        "%b = aten::sin(%x); %a, %c = my::fused(%x, %b); %d = aten::mul(%b, %a); "
                        "return (%c, %d)");
}

static void the_search_backtracks_over_users(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %s = aten::sin(%x) %n = aten::neg(%s) %c = aten::cos(%x) "
                            "return (%n, %c)",
                 .replacement = SIN_COS.replacement};
    assert_string_equal(outline("graph(%x): %a = aten::sin(%x) %b = aten::sin(%x) "
                                "%n = aten::neg(%b) %c = aten::cos(%x) return (%a, %n, %c)",
                                rule),
                        "%a = aten::sin(%x); %n, %c = my::fused(%x); return (%a, %n, %c)");
}

// ---- Replacing ----

static void new_variables_get_free_names_and_old_ones_keep_their_types(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x): %y = aten::neg(%x) return (%y)",
                 .replacement = "graph(%x): %t = aten::abs(%x) %y = aten::sin(%t) return (%y)"};
    assert_string_equal(rewrite("graph(%t):\n"
                                "  %t.1 : Float(2) = aten::neg(%t) # f.py:1:0\n"
                                "  %t.3 = aten::neg(%t.1)\n"
                                "  return (%t.3)",
                                rule),
                        "graph(%t : Tensor):\n"
                        "  %t.2 : Tensor = aten::abs(%t) # f.py:1:0\n"
                        "  %t.1 : Float(2) = aten::sin(%t.2) # f.py:1:0\n"
                        "  %t.4 : Tensor = aten::abs(%t.1)\n"
                        "  %t.3 : Tensor = aten::sin(%t.4)\n"
                        "  return (%t.3)\n");
}

static void a_replacement_may_hold_blocks_and_repeat_a_result(void **state) {
    (void)state;
    Rule rule = {.pattern = SIN_COS.pattern,
                 .replacement = "graph(%x): %y = prim::If(%x) block0(): %z = aten::neg(%x) -> (%z) "
                                "block1(): -> (%x) return (%y, %y)"};
    assert_string_equal(
        outline("graph(%z): %s = aten::sin(%z) %c = aten::cos(%z) return (%c, %s)", rule),
        "%s = prim::If(%z); block0():; %z.1 = aten::neg(%z); -> (%z.1); "
        "block1():; -> (%z); return (%s, %s)");
}

static void only_constants_that_the_rewrite_left_unused_are_removed(void **state) {
    (void)state;
    Rule rule = {.pattern = "graph(%x, %k): %y = aten::mul(%x, %k) return (%y)",
                 .replacement = "graph(%x, %k): %spare = prim::Constant[value=9]() "
                                "%y = aten::neg(%x) return (%y)"};
    assert_string_equal(
        outline("graph(%x): %idle = prim::Constant[value=1]() "
                "%gone = prim::Constant[value=2]() %kept = prim::Constant[value=3]() "
                "%a = aten::mul(%x, %gone) %b = aten::mul(%a, %kept) "
                "return (%b, %kept)",
                rule),
        "%idle = prim::Constant[value=1](); %kept = prim::Constant[value=3](); "
        "%a = aten::neg(%x); %b = aten::neg(%a); return (%b, %kept)");
}

// ---- Errors and size ----

static void bad_rules_say_what_is_wrong(void **state) {
    (void)state;
    const char *neg = "graph(%x): %y = aten::neg(%x) return (%y)";
    const struct {
        const char *pattern;
        const char *replacement;
        const char *message;
    } cases[] = {
        {neg, "graph(%a, %b): return (%a)",
         "replacement: expected 1 input, as the pattern has, found 2"},
        {SIN_COS.pattern, neg, "replacement: expected 2 outputs, as the pattern has, found 1"},
        {"graph(%x): return (%x)", neg,
         "pattern: a pattern needs an operator other than prim::Constant"},
        {"graph(%x, %y):\n%a = aten::sin(%x)\n%b = aten::cos(%y) return (%a, %b)", neg,
         "pattern:2:6: aten::sin: a pattern must be connected, but no variable links this to its "
         "last operator"},
        {"graph(%x):\n= a::b() block0(): -> () return ()", neg,
         "pattern:2:3: a::b: a pattern cannot hold blocks"},
        {"graph(%x): %y = aten::neg(%x) return (%x)", neg,
         "pattern: the output %x must come from an operator of the pattern"},
        {"graph(%x): %y = aten::neg(%x) return (%y, %y)", neg,
         "pattern: the output %y is returned twice"},
        {"graph(%x, %k): %y = aten::neg(%x) return (%y)", "graph(%a, %b): return (%b)",
         "replacement: the input %b would have no value, as the pattern never uses its %k"},
        {neg, "graph(%x):\n%y = a::b_0(%x) return %y with a::b_0 = graph(%x): return %x",
         "replacement:2:6: a::b_0: a replacement cannot hold a subgraph"},
    };
    char *text;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(
            tenon_rewrite(neg, cases[i].pattern, cases[i].replacement, NULL, NULL, &text),
            TENON_ERROR_INVALID);
        assert_string_equal(tenon_last_error(), cases[i].message);
        assert_null(text);
    }
    assert_int_equal(tenon_rewrite(neg, "graph(", neg, NULL, NULL, &text), TENON_ERROR_SYNTAX);
    assert_string_equal(tenon_last_error(),
                        "pattern:1:7: expected a variable such as %x, found the end of the text");
}

// `count` nodes that all take %x.
static const char *fan(const char *kind, int count) {
    Text text = {.arena = &arena};
    for (int i = 0; i < count; i++)
        text_print(&text, "%%%s%d = aten::%s(%%x)\n", kind, i, kind);
    return text_string(&text);
}

static void many_users_of_one_variable_pair_up(void **state) {
    (void)state;
    const char *result = rewrite(
        arena_print(&arena, "graph(%%x): %s %s return ()", fan("sin", 50000), fan("cos", 50000)),
        SIN_COS);
    assert_null(strstr(result, "aten::"));
    assert_non_null(strstr(result, "%sin49999 : Tensor, %cos49999 : Tensor = my::fused(%x)"));
}

static void a_hopeless_search_ends(void **state) {
    (void)state;
    const char *graph = arena_print(&arena, "graph(%%x): %s return ()", fan("sin", 19));
    const char *pattern = arena_print(&arena, "graph(%%x): %s return ()", fan("sin", 20));
    char *text;
    assert_int_equal(tenon_rewrite(graph, pattern, "graph(%x): return ()", NULL, NULL, &text),
                     TENON_ERROR_UNSUPPORTED);
    assert_string_equal(tenon_last_error(),
                        "pattern: the pattern nearly matches in too many ways; make it more "
                        "specific");
}

#define TEST(name) cmocka_unit_test_teardown(name, free_arena)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(f8_clamp_and_nan_to_num_join_when_both_bounds_are_constants),
        TEST(the_filter_sees_each_bound_value),
        TEST(matches_do_not_overlap),
        TEST(an_intermediate_used_elsewhere_prevents_a_match),
        TEST(variables_bind_consistently),
        TEST(constants_match_equal_constants),
        TEST(only_the_patterns_attributes_are_compared),
        TEST(matches_lie_within_one_block),
        TEST(nothing_matches_across_a_barrier),
        TEST(a_pattern_may_write_but_its_write_stays_in_order),
        TEST(a_matched_write_keeps_its_order_within_the_match),
        TEST(a_replacement_precedes_the_uses_of_its_outputs),
        TEST(a_match_cannot_depend_on_itself),
        TEST(the_search_backtracks_over_users),
        TEST(new_variables_get_free_names_and_old_ones_keep_their_types),
        TEST(a_replacement_may_hold_blocks_and_repeat_a_result),
        TEST(only_constants_that_the_rewrite_left_unused_are_removed),
        TEST(bad_rules_say_what_is_wrong),
        TEST(many_users_of_one_variable_pair_up),
        TEST(a_hopeless_search_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
