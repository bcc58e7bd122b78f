// Dicts. A dict is a list in which each key is followed by its value, in the order of insertion. A
// look-up compares the keys one by one, but only while tracing. Later calls just check that the
// same keys are in the same places.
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
    for (int i = 0; i < min_int(dict->items.count, 2 * (int64_t)MOST_KEYS_NAMED); i += 2) {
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
    if (c->args.count % 2)
        invalid("needs a value for each key");
    Value dict = sequence_value(b, TENON_KIND_DICT);
    for (int i = 0; i < c->args.count; i += 2)
        put(b, dict.list, c->args.items[i], c->args.items[i + 1]);
    return dict;
}

static Value lower_from_pairs(Builder *b, const Call *c) {
    Values pairs = items_argument(b, c, "pairs");
    Value dict = sequence_value(b, TENON_KIND_DICT);
    EACH (const Value, pair, pairs) {
        if (!kind_is_sequence(pair->kind) || list_items(b, pair->list).count != 2)
            invalid("each item must be a pair of a key and a value");
        put(b, dict.list, pair->list->items.items[0], pair->list->items.items[1]);
    }
    return dict;
}

static Value lower_copy(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "self");
    return sequence_of(b, TENON_KIND_DICT, items.items, items.count);
}

// ---- Reading ----

static Value lower_get_item(Builder *b, const Call *c) {
    return *require_key(b, list_argument(c, "self"), argument(c, "key"));
}

static Value lower_get(Builder *b, const Call *c) {
    const Value *found = dict_find(b, list_argument(c, "self"), argument(c, "key"));
    return found ? *found : argument(c, "default_value");
}

static Value lower_contains(Builder *b, const Call *c) {
    return bool_value(b, dict_find(b, list_argument(c, "self"), argument(c, "key")));
}

static Value lower_length(Builder *b, const Call *c) {
    return size_value(b, items_argument(b, c, "self").count / 2);
}

static Value lower_keys_or_values(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "self");
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int i = name_has(c, "values") ? 1 : 0; i < items.count; i += 2)
        list_append(b, list.list, items.items[i]);
    return list;
}

static Value lower_items(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "self");
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i + 1 < items.count; i += 2)
        list_append(b, list.list, sequence_of(b, TENON_KIND_TUPLE, &items.items[i], 2));
    return list;
}

// ---- Changing ----

static Value lower_set_item(Builder *b, const Call *c) {
    put(b, list_argument(c, "self"), argument(c, "key"), argument(c, "value"));
    return (Value){0};
}

static Value lower_set_default(Builder *b, const Call *c) {
    if (!dict_find(b, list_argument(c, "self"), argument(c, "key")))
        put(b, list_argument(c, "self"), argument(c, "key"), argument(c, "default_value"));
    return lower_get(b, c);
}

// Into a copy first, since a comparison of keys may give up.
static Value lower_update(Builder *b, const Call *c) {
    Value merged = lower_copy(b, c);
    Values more = items_argument(b, c, "to_add");
    for (int i = 0; i + 1 < more.count; i += 2)
        put(b, merged.list, more.items[i], more.items[i + 1]);
    *list_edit(b, list_argument(c, "self")) = merged.list->items;
    return (Value){0};
}

static Value lower_pop(Builder *b, const Call *c) {
    List *dict = list_argument(c, "self");
    if (has_parameter(c, "default_value") && !dict_find(b, dict, argument(c, "key")))
        return argument(c, "default_value?");
    const Value *found = require_key(b, dict, argument(c, "key"));
    int key = (int)(found - dict->items.items) - 1;
    list_remove(b, dict, key);
    return list_remove(b, dict, key);
}

// TorchScript takes the first entry, where Python takes the last.
static Value lower_pop_item(Builder *b, const Call *c) {
    List *dict = list_argument(c, "self");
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
    {"keys|values(items_collected dict self)", .lower_value = lower_keys_or_values},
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
