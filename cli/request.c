// Reads the flags and the file name that follow a command's name.
#include "request.h"

#include "errors.h"

#include <getopt.h>
#include <stdlib.h>

// Far beyond any useful number of threads or rounds, and far from overflow.
enum { LARGEST_COUNT = 10000 };

static const struct option OPTIONS[] = {
    {"method", required_argument, NULL, FLAG_METHOD},
    {"input", required_argument, NULL, FLAG_INPUT},
    {"output", required_argument, NULL, FLAG_OUTPUT},
    {"strict", no_argument, NULL, FLAG_STRICT},
    {"no-fuse", no_argument, NULL, FLAG_NO_FUSE},
    {"threads", required_argument, NULL, FLAG_THREADS},
    {"kernels", no_argument, NULL, FLAG_KERNELS},
    {"rounds", required_argument, NULL, FLAG_ROUNDS},
    {"pattern", required_argument, NULL, FLAG_PATTERN},
    {"replacement", required_argument, NULL, FLAG_REPLACEMENT},
    {"constant", required_argument, NULL, FLAG_CONSTANT},
    {"help", no_argument, NULL, FLAG_HELP},
    {0},
};

// NULL for a number that is not a Flag.
static const char *flag_name(int flag) {
    const struct option *option = OPTIONS;
    while (option->name && option->val != flag)
        option++;
    return option->name;
}

static int parse_count(Flag flag, const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > LARGEST_COUNT)
        die_of_usage("--%s takes a whole number from 1 to %d, not '%s'", flag_name(flag),
                     LARGEST_COUNT, text);
    return (int)count;
}

static void append(Words *words, const char *word) {
    words->items = resize(words->items, words->count + 1, sizeof *words->items);
    words->items[words->count++] = word;
}

static void apply(Request *request, Flag flag, const char *value) {
    switch (flag) {
    case FLAG_METHOD: request->method = value; break;
    case FLAG_INPUT: append(&request->inputs, value); break;
    case FLAG_OUTPUT: request->output = value; break;
    case FLAG_STRICT: request->strict = true; break;
    case FLAG_NO_FUSE: request->no_fuse = true; break;
    case FLAG_THREADS: request->threads = parse_count(flag, value); break;
    case FLAG_KERNELS: request->kernels = true; break;
    case FLAG_ROUNDS: request->rounds = parse_count(flag, value); break;
    case FLAG_PATTERN: request->pattern = value; break;
    case FLAG_REPLACEMENT: request->replacement = value; break;
    case FLAG_CONSTANT: append(&request->constants, value); break;
    case FLAG_HELP: request->help = true; break;
    }
}

// getopt_long leaves in `optopt` the flag that it knew, the letter that it did not, or zero.
static _Noreturn void refuse(int complaint, const char *word) {
    if (complaint == ':')
        die_of_usage("--%s needs a value", flag_name(optopt));
    if (flag_name(optopt))
        die_of_usage("--%s takes no value", flag_name(optopt));
    if (optopt)
        die_of_usage("unknown option '-%c'", optopt);
    die_of_usage("unknown option '%s'", word);
}

Request request_parse(int count, char **words, int allowed) {
    Request request = {0};
    int found;
    // The leading colon keeps getopt_long from printing messages of its own.
    while ((found = getopt_long(count, words, ":h", OPTIONS, NULL)) != -1) {
        if (found == ':' || found == '?')
            refuse(found, words[optind - 1]);
        Flag flag = found == 'h' ? FLAG_HELP : (Flag)found;
        if (!(flag & (allowed | FLAG_HELP)))
            die_of_usage("--%s does not apply to '%s'", flag_name(flag), words[0]);
        apply(&request, flag, optarg);
    }
    if (count - optind > 1)
        die_of_usage("'%s' takes one file, but '%s' follows '%s'%s", words[0], words[optind + 1],
                     words[optind], allowed & FLAG_INPUT ? "; put --input before each input" : "");
    request.file = optind < count ? words[optind] : NULL;
    return request;
}

void request_free(Request *request) {
    free(request->inputs.items);
    free(request->constants.items);
}
