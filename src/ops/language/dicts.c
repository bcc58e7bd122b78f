// Dicts. One is a list in which each key is followed by its value, in the order of insertion. Keys
// are compared one by one, which only the trace pays for: a plan guards them where they lie.
#include "ops/language/plain_values.h"

// A message lists this many of the keys that are present.
enum { MOST_KEYS_NAMED = 20 };

// TorchScript hashes a tensor by its identity, which no guard covers.
Value *dict_find(Builder *b, List *dict, Value key) {
    Values items = list_items(b, dict);
    if (key.kind == TENON_KIND_TENSOR)
        unsupported("a tensor cannot be the key of a dict");
    for (int i = 0; i + 1 < items.count; i += 2)
        if (values_equal(b, items.items[i], key))
            return &items.items[i + 1];
    return NULL;
}

static void print_key(Builder *b, Value key, Text *text) {
    const char *quote = key.kind == TENON_KIND_STRING ? "'" : "";
    text_print(text, "%s", quote);
    print_value(b, key, text);
    text_print(text, "%s", quote);
}

static Value *require_key(Builder *b, List *dict, Value key) {
    Value *found = dict_find(b, dict, key);
    if (found)
        return found;
    Text text = {.arena = b->arena};
    print_key(b, key, &text);
    text_print(&text, dict->items.count ? " is not among the keys " : " is not in the empty dict");
    for (int i = 0; i < dict->items.count && i < 2 * MOST_KEYS_NAMED; i += 2) {
        text_print(&text, "%s", i ? ", " : "");
        print_key(b, dict->items.items[i], &text);
    }
    invalid("KeyError: %s%s", text_string(&text),
            dict->items.count > 2 * MOST_KEYS_NAMED ? " and others" : "");
}

static void put(Builder *b, List *dict, Value key, Value value) {
    Value *found = dict_find(b, dict, key);
    list_edit(b, dict);
    if (found) {
        *found = value;
        return;
    }
    list_append(b, dict, key);
    list_append(b, dict, value);
}

// ---- Making ----

static Value lower_construct(Builder *b, const Call *c) {
    if (c->count % 2)
        invalid("needs a value for each key");
    Value dict = sequence_value(b, TENON_KIND_DICT);
    for (int i = 0; i < c->count; i += 2)
        put(b, dict.list, c->args[i], c->args[i + 1]);
    return dict;
}

static Value lower_from_pairs(Builder *b, const Call *c) {
    Values pairs = list_items(b, c->args[0].list);
    Value dict = sequence_value(b, TENON_KIND_DICT);
    EACH (const Value, pair, pairs) {
        if (!kind_is_sequence(pair->kind) || list_items(b, pair->list).count != 2)
            invalid("each item must be a pair of a key and a value");
        put(b, dict.list, pair->list->items.items[0], pair->list->items.items[1]);
    }
    return dict;
}

static Value lower_copy(Builder *b, const Call *c) {
    Values items = list_items(b, c->args[0].list);
    return sequence_of(b, TENON_KIND_DICT, items.items, items.count);
}

// ---- Reading ----

static Value lower_get_item(Builder *b, const Call *c) {
    return *require_key(b, c->args[0].list, c->args[1]);
}

static Value lower_get(Builder *b, const Call *c) {
    const Value *found = dict_find(b, c->args[0].list, c->args[1]);
    return found ? *found : c->args[2];
}

static Value lower_contains(Builder *b, const Call *c) {
    return bool_value(b, dict_find(b, c->args[0].list, c->args[1]));
}

static Value lower_length(Builder *b, const Call *c) {
    return size_value(b, list_items(b, c->args[0].list).count / 2);
}

static Value every_other(Builder *b, const Call *c, int first) {
    Values items = list_items(b, c->args[0].list);
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int i = first; i < items.count; i += 2)
        list_append(b, list.list, items.items[i]);
    return list;
}

static Value lower_keys(Builder *b, const Call *c) {
    return every_other(b, c, 0);
}

static Value lower_values(Builder *b, const Call *c) {
    return every_other(b, c, 1);
}

static Value lower_items(Builder *b, const Call *c) {
    Values items = list_items(b, c->args[0].list);
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i + 1 < items.count; i += 2)
        list_append(b, list.list, sequence_of(b, TENON_KIND_TUPLE, &items.items[i], 2));
    return list;
}

// ---- Changing ----

static Value lower_set_item(Builder *b, const Call *c) {
    put(b, c->args[0].list, c->args[1], c->args[2]);
    return (Value){0};
}

static Value lower_set_default(Builder *b, const Call *c) {
    if (!dict_find(b, c->args[0].list, c->args[1]))
        put(b, c->args[0].list, c->args[1], c->args[2]);
    return lower_get(b, c);
}

// Into a copy first, since a comparison of keys may give up.
static Value lower_update(Builder *b, const Call *c) {
    Value merged = lower_copy(b, c);
    Values more = list_items(b, c->args[1].list);
    for (int i = 0; i + 1 < more.count; i += 2)
        put(b, merged.list, more.items[i], more.items[i + 1]);
    *list_edit(b, c->args[0].list) = merged.list->items;
    return (Value){0};
}

static Value lower_pop(Builder *b, const Call *c) {
    List *dict = c->args[0].list;
    if (c->count > 2 && !dict_find(b, dict, c->args[1]))
        return c->args[2];
    const Value *found = require_key(b, dict, c->args[1]);
    int key = (int)(found - dict->items.items) - 1;
    list_remove(b, dict, key);
    return list_remove(b, dict, key);
}

// TorchScript takes the first entry, where Python takes the last.
static Value lower_pop_item(Builder *b, const Call *c) {
    List *dict = c->args[0].list;
    if (!list_items(b, dict).count)
        invalid("KeyError: the dict is empty");
    Value pair = sequence_of(b, TENON_KIND_TUPLE, dict->items.items, 2);
    list_remove(b, dict, 0);
    list_remove(b, dict, 0);
    return pair;
}

// clang-format off
const Operator DICT_OPERATORS[] = {
    {"prim::DictConstruct(collected ...)", .lower_value = lower_construct},
    {"dict()", .lower_value = lower_construct},
    {"dict(items_collected list pairs)", .lower_value = lower_from_pairs},
    {"dict|copy(items_collected dict self)", .lower_value = lower_copy},
    {"__getitem__(items_aliased dict self, Any key)", .lower_value = lower_get_item},
    {"get(items_aliased dict self, Any key, aliased Any default_value=None)", .lower_value = lower_get},
    {"__contains__(dict self, Any key)", .lower_value = lower_contains},
    {"len(dict self)", .lower_value = lower_length},
    {"keys(items_collected dict self)", .lower_value = lower_keys},
    {"values(items_collected dict self)", .lower_value = lower_values},
    {"items(items_collected dict self)", .lower_value = lower_items},
    {"_set_item(edited dict self, inserted Any key, inserted Any value)", .lower_value = lower_set_item},
    {"setdefault(edited items_aliased dict self, inserted Any key, inserted aliased Any default_value)", .lower_value = lower_set_default},
    {"update(edited dict self, items_inserted dict to_add)", .lower_value = lower_update},
    {"pop|Delete(edited items_aliased dict self, Any key)", .lower_value = lower_pop},
    {"pop(edited items_aliased dict self, Any key, aliased Any default_value)", .lower_value = lower_pop},
    {"popitem(edited items_collected dict self)", .lower_value = lower_pop_item},
    {0},
};
// clang-format on
