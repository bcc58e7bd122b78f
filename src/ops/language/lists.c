// Lists and tuples. An operator changes a list only as its last act, when nothing can fail.
#include "ops/language/plain_values.h"

#include <stdlib.h>
#include <string.h>

// ---- Making and reading ----

static Value lower_construct(Builder *b, const Call *c) {
    Kind kind = name_has(c, "Tuple") ? TENON_KIND_TUPLE : TENON_KIND_LIST;
    return sequence_of(b, kind, c->args.items, c->args.count);
}

static Value lower_get_item(Builder *b, const Call *c) {
    return list_item(b, list_argument(c, "self"), operand(c, "index"));
}

static Value lower_length(Builder *b, const Call *c) {
    return list_length(b, list_argument(c, "self"));
}

static void extend(Builder *b, List *list, List *more) {
    Values items = list_items(b, more);
    for (int i = 0; i < items.count; i++)
        list_append(b, list, items.items[i]);
}

// `list(a)` and `a + b`.
static Value lower_join(Builder *b, const Call *c) {
    Value joined = sequence_value(b, TENON_KIND_LIST);
    EACH (const Value, part, c->args)
        extend(b, joined.list, part->list);
    return joined;
}

static Value lower_repeat(Builder *b, const Call *c) {
    List *list = list_argument(c, "self");
    int64_t times = list_items(b, list).count ? int_argument(b, c, "times") : 0;
    Value result = sequence_value(b, TENON_KIND_LIST);
    for (int64_t i = 0; i < times; i++)
        extend(b, result.list, list);
    return result;
}

int64_t slice_bound(int64_t index, int count, int64_t lowest) {
    return min_int(max_int(index < 0 ? index + count : index, lowest), lowest + count);
}

// Old files write the greatest int for a missing end, whichever way the slice runs.
IntArray sliced_positions(Builder *b, const Call *c, int count) {
    int64_t step = max_int(min_int(int_argument(b, c, "step"), INT32_MAX), INT32_MIN);
    if (!step)
        invalid("the step of a slice must not be zero");
    int64_t lowest = step < 0 ? -1 : 0;
    int64_t start = step < 0 ? count - 1 : 0;
    int64_t end = step < 0 ? -1 : count;
    if (int_argument_or(b, c, "end", INT64_MAX) != INT64_MAX)
        end = slice_bound(int_argument(b, c, "end"), count, lowest);
    if (is_given(c, "start"))
        start = slice_bound(int_argument(b, c, "start"), count, lowest);
    int64_t distance = step < 0 ? start - end : end - start;
    IntArray positions = {0};
    for (int64_t offset = 0; offset < distance; offset += llabs(step))
        PUSH(b->arena, positions, (int)(step < 0 ? start - offset : start + offset));
    return positions;
}

static Value lower_slice(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "self");
    IntArray positions = sliced_positions(b, c, items.count);
    Value part = sequence_value(b, argument(c, "self").kind);
    EACH (const int, position, positions)
        list_append(b, part.list, items.items[*position]);
    return part;
}

// Graph text has the bounds as attributes.
static Value lower_tuple_slice(Builder *b, const Call *c) {
    const Datum *first = node_attribute(c->node, "beg");
    const Datum *last = node_attribute(c->node, "end");
    Values items = items_argument(b, c, "self");
    int64_t start = first ? tenon_value_int(first) : NONE;
    int64_t end = last ? tenon_value_int(last) : NONE;
    if (start < 0 || start > end || end > items.count)
        invalid("needs the attributes beg and end, within the tuple");
    return sequence_of(b, TENON_KIND_TUPLE, items.items + start, (int)(end - start));
}

// ---- Searching ----

static bool equal_at_depth(Builder *b, Value left, Value right, int depth);

// This works on the primitives, which are shared. A Tensor for each comparison would make a long
// search take much memory.
static bool compare_numbers(Builder *b, Op op, const Tensor *left, const Tensor *right) {
    DType dtype = promote_types(left->dtype, right->dtype);
    Prim x = apply_cast(b, left->storage->version, dtype);
    return decide(b, apply_binary(b, op, x, apply_cast(b, right->storage->version, dtype))).truth;
}

static bool items_equal(Builder *b, Value left, Value right, int depth) {
    Values items = list_items(b, left.list);
    Values others = list_items(b, right.list);
    if (items.count != others.count)
        return false;
    bool is_dict = left.kind == TENON_KIND_DICT;
    for (int i = is_dict; i < items.count; i += 1 + is_dict) {
        const Value *other =
            is_dict ? dict_find(b, right.list, items.items[i - 1]) : &others.items[i];
        if (!other || !equal_at_depth(b, items.items[i], *other, depth + 1))
            return false;
    }
    return true;
}

static bool equal_at_depth(Builder *b, Value left, Value right, int depth) {
    spend_on_walk(b, depth);
    if (kind_is_number(left.kind) && kind_is_number(right.kind))
        return compare_numbers(b, OP_EQ, left.tensor, right.tensor);
    if (left.kind == TENON_KIND_OPAQUE || right.kind == TENON_KIND_OPAQUE)
        unsupported("only the host can compare its own objects");
    if (left.kind != right.kind)
        return false;
    if (left.kind == TENON_KIND_TENSOR)
        return compare_numbers(b, OP_EQ, tensor_item(b, left.tensor), tensor_item(b, right.tensor));
    if (left.kind == TENON_KIND_STRING)
        return !strcmp(left.string, right.string);
    return left.kind == TENON_KIND_NONE || items_equal(b, left, right, depth);
}

bool values_equal(Builder *b, Value left, Value right) {
    return equal_at_depth(b, left, right, 0);
}

Value answer_equality(Builder *b, const Call *c, bool equal) {
    return bool_value(b, equal == (c->row->op == OP_EQ));
}

static Value lower_equal(Builder *b, const Call *c) {
    return answer_equality(b, c, values_equal(b, argument(c, "a"), argument(c, "b")));
}

// The first place from `start` on that holds the argument `item`, or NONE.
static int find_item(Builder *b, const Call *c, int start) {
    Values items = items_argument(b, c, "self");
    for (int i = start; i < items.count; i++)
        if (values_equal(b, items.items[i], argument(c, "item")))
            return i;
    return NONE;
}

static int require_item(Builder *b, const Call *c) {
    int position = find_item(b, c, 0);
    if (position == NONE)
        invalid("ValueError: the item is not in the list");
    return position;
}

static Value lower_contains(Builder *b, const Call *c) {
    return bool_value(b, find_item(b, c, 0) != NONE);
}

static Value lower_index(Builder *b, const Call *c) {
    return int_value(b, require_item(b, c));
}

static Value lower_count(Builder *b, const Call *c) {
    int count = 0;
    for (int at = find_item(b, c, 0); at != NONE; at = find_item(b, c, at + 1))
        count++;
    return int_value(b, count);
}

// ---- Lists of numbers ----

static Tensor *number_item(Value item) {
    if (!kind_is_number(item.kind))
        fail(TENON_ERROR_TYPE, "the list must hold numbers, but an item is %s",
             kind_name(item.kind));
    return item.tensor;
}

// `any` stops at a true item, and `all` at a false one.
static Value lower_all_or_any(Builder *b, const Call *c) {
    bool settling = name_has(c, "any");
    Values items = items_argument(b, c, "self");
    EACH (const Value, item, items) {
        bool truth =
            item->kind == TENON_KIND_STRING ? *item->string : decide_truth(b, number_item(*item));
        if (truth == settling)
            return bool_value(b, settling);
    }
    return bool_value(b, !settling);
}

// sum, min and max. The numbers stay run-time scalars.
static Tensor *lower_fold(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "self");
    Tensor *total = c->row->op == OP_ADD ? int_value(b, 0).tensor : NULL;
    EACH (const Value, item, items) {
        Tensor *number = number_item(*item);
        DType dtype = promote_types(number->dtype, total ? total->dtype : TENON_BOOL);
        total =
            total ? binary(b, c->row->op, cast(b, total, dtype), cast(b, number, dtype)) : number;
    }
    if (!total)
        invalid("the list is empty");
    return total;
}

// ---- Sorting ----

static bool comes_before(Builder *b, Value left, Value right, int depth) {
    spend_on_walk(b, depth);
    if (left.kind == TENON_KIND_STRING && right.kind == TENON_KIND_STRING)
        return strcmp(left.string, right.string) < 0;
    if (kind_is_sequence(left.kind) && left.kind == right.kind) {
        Values items = list_items(b, left.list);
        Values others = list_items(b, right.list);
        for (int i = 0; i < min_int(items.count, others.count); i++)
            if (!values_equal(b, items.items[i], others.items[i]))
                return comes_before(b, items.items[i], others.items[i], depth + 1);
        return items.count < others.count;
    }
    Tensor *x = left.kind == TENON_KIND_TENSOR ? tensor_item(b, left.tensor) : number_item(left);
    Tensor *y = right.kind == TENON_KIND_TENSOR ? tensor_item(b, right.tensor) : number_item(right);
    return compare_numbers(b, OP_LT, x, y);
}

// A stable insertion sort, into a copy.
static Values sorted(Builder *b, List *list, bool is_reversed) {
    Values items = list_items(b, list);
    Values result = {0};
    EACH (const Value, item, items) {
        int place = result.count;
        PUSH(b->arena, result, *item);
        for (; place; place--) {
            Value earlier = result.items[place - 1];
            if (!comes_before(b, is_reversed ? earlier : *item, is_reversed ? *item : earlier, 0))
                break;
            result.items[place] = earlier;
        }
        result.items[place] = *item;
    }
    return result;
}

static Value lower_sorted(Builder *b, const Call *c) {
    Values items = sorted(b, list_argument(c, "self"), false);
    return sequence_of(b, TENON_KIND_LIST, items.items, items.count);
}

// `min(a, b)` and `max(a, b)` of two lists.
static Value lower_extreme_list(Builder *b, const Call *c) {
    Value first = argument(c, "a");
    Value second = argument(c, "b");
    bool second_wins = c->row->op == OP_UPPER ? comes_before(b, first, second, 0)
                                              : comes_before(b, second, first, 0);
    return second_wins ? second : first;
}

// ---- Changing ----

static Value refill(Builder *b, const Call *c, Values items) {
    *list_edit(b, list_argument(c, "self")) = items;
    return argument(c, "self");
}

static Value lower_sort(Builder *b, const Call *c) {
    refill(b, c, sorted(b, list_argument(c, "self"), bool_argument(b, c, "reverse")));
    return (Value){0};
}

static Value lower_repeat_in_place(Builder *b, const Call *c) {
    return refill(b, c, lower_repeat(b, c).list->items);
}

static int item_position(Builder *b, const Call *c) {
    return (int)decide(b, list_position(b, list_argument(c, "self"), operand(c, "index"))).i64;
}

static Value lower_set_item(Builder *b, const Call *c) {
    int position = item_position(b, c);
    list_edit(b, list_argument(c, "self"))->items[position] = argument(c, "item");
    return argument(c, "self");
}

static Value lower_append(Builder *b, const Call *c) {
    list_append(b, list_argument(c, "self"), argument(c, "item"));
    return argument(c, "self");
}

static Value lower_extend(Builder *b, const Call *c) {
    extend(b, list_argument(c, "self"), list_argument(c, "more"));
    return argument(c, "self");
}

static Value lower_pop(Builder *b, const Call *c) {
    return list_remove(b, list_argument(c, "self"), item_position(b, c));
}

static Value lower_remove(Builder *b, const Call *c) {
    list_remove(b, list_argument(c, "self"), require_item(b, c));
    return (Value){0};
}

static Value lower_insert(Builder *b, const Call *c) {
    int count = items_argument(b, c, "self").count;
    list_insert(b, list_argument(c, "self"),
                (int)slice_bound(int_argument(b, c, "index"), count, 0), argument(c, "item"));
    return (Value){0};
}

static Value lower_reverse(Builder *b, const Call *c) {
    Values *items = list_edit(b, list_argument(c, "self"));
    for (int low = 0, high = items->count - 1; low < high; low++, high--) {
        Value item = items->items[low];
        items->items[low] = items->items[high];
        items->items[high] = item;
    }
    return (Value){0};
}

static Value lower_clear(Builder *b, const Call *c) {
    list_edit(b, list_argument(c, "self"))->count = 0;
    return (Value){0};
}

// clang-format off
const Operator LIST_OPERATORS[] = {
    {"prim::ListConstruct|prim::TupleConstruct(collected ...)", .lower_value = lower_construct},
    {"prim::ListUnpack|prim::TupleUnpack(items_aliased list self)", PLAIN, MANY, .lower_value = lower_self},
    {"__getitem__|select|prim::TupleIndex(items_aliased list self, int index)", .lower_value = lower_get_item},
    {"len(list self)", .lower_value = lower_length},
    {"add(items_collected list self, items_collected list more)", .lower_value = lower_join},
    {"list|copy(items_collected list self)", .lower_value = lower_join},
    {"mul(items_collected list self, int times)", .lower_value = lower_repeat},
    {"mul(int times, items_collected list self)", .lower_value = lower_repeat},
    {"slice(items_collected list self, int? start=None, int? end=None, int step=1)", .lower_value = lower_slice},
    {"prim::TupleSlice(items_collected list self)", .lower_value = lower_tuple_slice},
    {"eq(list a, list b)", .op = OP_EQ, .lower_value = lower_equal},
    {"ne(list a, list b)", .op = OP_NE, .lower_value = lower_equal},
    {"eq(dict a, dict b)", .op = OP_EQ, .lower_value = lower_equal},
    {"ne(dict a, dict b)", .op = OP_NE, .lower_value = lower_equal},
    {"__contains__(list self, Any item)", .lower_value = lower_contains},
    {"index(list self, Any item)", .lower_value = lower_index},
    {"count(list self, Any item)", .lower_value = lower_count},
    {"all|any(list self)", .lower_value = lower_all_or_any},
    {"sum(list self)", .op = OP_ADD, .lower = lower_fold},
    {"prim::max(list self)", .op = OP_UPPER, .lower = lower_fold},
    {"prim::min(list self)", .op = OP_LOWER, .lower = lower_fold},
    {"prim::max(aliased list a, aliased list b)", .op = OP_UPPER, .lower_value = lower_extreme_list},
    {"prim::min(aliased list a, aliased list b)", .op = OP_LOWER, .lower_value = lower_extreme_list},
    {"sorted(items_collected list self)", .lower_value = lower_sorted},
    {"sort(edited list self, bool reverse=False)", .lower_value = lower_sort},
    {"mul_(edited aliased list self, int times)", .lower_value = lower_repeat_in_place},
    {"_set_item(edited aliased list self, int index, inserted Any item)", .lower_value = lower_set_item},
    {"append(edited aliased list self, inserted Any item)", .lower_value = lower_append},
    {"extend|add_(edited aliased list self, items_inserted list more)", .lower_value = lower_extend},
    {"pop|Delete(edited items_aliased list self, int index=-1)", .lower_value = lower_pop},
    {"remove(edited list self, Any item)", .lower_value = lower_remove},
    {"insert(edited list self, int index, inserted Any item)", .lower_value = lower_insert},
    {"reverse(edited list self)", .lower_value = lower_reverse},
    {"clear(edited list self)", .lower_value = lower_clear},
    {"clear(edited dict self)", .lower_value = lower_clear},
    {0},
};
// clang-format on
