// A user's program, which the tests link in each way that there is.
//
//     client MODEL INPUT.npy OUTPUT.npy [strict] [cuda] [bundle=FILE]
//
// It runs the model, and prints Tenon's counts as JSON.
#include <tenon.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(tenon_status status) {
    if (status != TENON_OK) {
        fprintf(stderr, "%s\n", tenon_last_error());
        exit(1);
    }
}

int main(int count, char **words) {
    tenon_options *options = NULL;
    const char *bundle = NULL;
    check(tenon_options_create(&options));
    for (int i = 4; i < count; i++) {
        if (!strcmp(words[i], "strict"))
            check(tenon_options_set(options, TENON_OPTION_STRICT, 1));
        else if (!strcmp(words[i], "cuda"))
            check(tenon_options_set(options, TENON_OPTION_DEVICE, TENON_CUDA(0)));
        else
            bundle = words[i] + strlen("bundle=");
    }

    tenon_model *model = NULL;
    tenon_instance *instance = NULL;
    check(tenon_model_load(words[1], options, &model));
    if (bundle)
        check(tenon_model_use_bundle(model, bundle));
    check(tenon_instance_create(model, &instance));
    check(tenon_value_load_npy(tenon_instance_argument(instance, 0), words[2]));
    check(tenon_instance_run(instance));
    check(tenon_value_save_npy(tenon_instance_result(instance, 0), words[3]));
    tenon_instance_destroy(instance);
    tenon_model_destroy(model);
    tenon_options_destroy(options);

    for (size_t i = 0; tenon_stat_name(i); i++)
        printf("%c\"%s\": %" PRId64, i ? ',' : '{', tenon_stat_name(i),
               tenon_stat(tenon_stat_name(i)));
    puts("}");
    return 0;
}
