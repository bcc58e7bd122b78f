// Continues some token ids with a file from tenon.export_decoder, taking the likeliest each time.
//
//     cc decode.c $(pkg-config --cflags --libs tenon) -o decode
//     ./decode smollm2.pt2 20 504 3575 282 4649 314      # at most 20 more tokens
#include <tenon.h>

#include <stdio.h>
#include <stdlib.h>

enum { TOKENS, USED, CACHE, INPUT_COUNT };
enum { LOGITS, END_TOKENS };

static void check(tenon_status status) {
    if (status != TENON_OK) {
        fprintf(stderr, "%s\n", tenon_last_error());
        exit(1);
    }
}

static void *zeros(size_t count, size_t bytes) {
    void *memory = calloc(count, bytes);
    if (!memory) {
        fprintf(stderr, "out of memory\n");
        exit(1);
    }
    return memory;
}

static int64_t number_in(const char *word) {
    char *end = NULL;
    int64_t number = strtoll(word, &end, 10);
    if (end == word || *end) {
        fprintf(stderr, "'%s' is not a whole number\n", word);
        exit(2);
    }
    return number;
}

// A conversation is its cache. Others could have their own, with instances of the same model.
static void make_cache(const tenon_value *outline, tenon_value *cache) {
    check(tenon_value_set_list(cache, tenon_value_count(outline)));
    for (size_t i = 0; i < tenon_value_count(outline); i++) {
        const tenon_value *like = tenon_value_item(outline, i);
        tenon_dtype dtype = tenon_value_dtype(like);
        void *memory = zeros(tenon_value_count(like), tenon_dtype_size(dtype));
        check(tenon_value_set_tensor(tenon_value_item(cache, i), dtype, tenon_value_rank(like),
                                     tenon_value_sizes(like), NULL, memory, memory, free));
    }
}

// Adds tokens to the cache, of which `used` places are filled, and gives the likeliest next one.
static int64_t next_token(tenon_instance *instance, int64_t *tokens, int64_t count, int64_t used) {
    check(tenon_value_set_tensor(tenon_instance_argument(instance, TOKENS), TENON_INT64, 2,
                                 (int64_t[]){1, count}, NULL, tokens, NULL, NULL));
    check(tenon_value_set_tensor(tenon_instance_argument(instance, USED), TENON_INT64, 0, NULL,
                                 NULL, &used, NULL, NULL));
    check(tenon_instance_run(instance));
    const tenon_value *result = tenon_value_item(tenon_instance_result(instance, 0), LOGITS);
    const float *logits = tenon_value_data(result);
    size_t best = 0;
    for (size_t i = 1; i < tenon_value_count(result); i++)
        best = logits[i] > logits[best] ? i : best;
    return (int64_t)best;
}

static bool is_end(tenon_instance *instance, int64_t token) {
    const tenon_value *result = tenon_value_item(tenon_instance_result(instance, 0), END_TOKENS);
    const int64_t *ends = tenon_value_data(result);
    for (size_t i = 0; i < tenon_value_count(result); i++)
        if (ends[i] == token)
            return true;
    return false;
}

int main(int count, char **words) {
    if (count < 4) {
        fprintf(stderr, "usage: %s MODEL MOST_TOKENS TOKEN...\n", words[0]);
        exit(2);
    }
    int64_t most = number_in(words[2]);
    int64_t waiting = count - 3;
    int64_t *tokens = zeros((size_t)waiting, sizeof *tokens);
    for (int64_t i = 0; i < waiting; i++)
        tokens[i] = number_in(words[3 + i]);

    tenon_model *model = NULL;
    tenon_instance *instance = NULL;
    check(tenon_model_load(words[1], NULL, &model));
    if (tenon_model_input_count(model) != INPUT_COUNT || !tenon_model_input_outline(model, CACHE)) {
        fprintf(stderr, "%s is not a file from tenon.export_decoder\n", words[1]);
        exit(2);
    }
    check(tenon_instance_create(model, &instance));
    make_cache(tenon_model_input_outline(model, CACHE), tenon_instance_argument(instance, CACHE));

    int64_t used = 0;
    for (int64_t made = 0; made < most; made++) {
        tokens[0] = next_token(instance, tokens, waiting, used);
        if (is_end(instance, tokens[0]))
            break;
        printf("%lld\n", (long long)tokens[0]);
        used += waiting;
        waiting = 1;
    }
    tenon_instance_destroy(instance);
    tenon_model_destroy(model);
    free(tokens);
    return 0;
}
