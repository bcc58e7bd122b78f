// Reads the flags and the file name that follow a command's name.
#include "request.h"

#include "errors.h"

#include <getopt.h>
#include <stdlib.h>

// Far beyond any useful number of threads, rounds or shapes, and far from overflow.
enum { LARGEST_COUNT = 10000 };

static const struct option OPTIONS[] = {
    {"method", required_argument, NULL, FLAG_METHOD},
    {"input", required_argument, NULL, FLAG_INPUT},
    {"output", required_argument, NULL, FLAG_OUTPUT},
    {"strict", no_argument, NULL, FLAG_STRICT},
    {"no-fuse", no_argument, NULL, FLAG_NO_FUSE},
    {"no-freeze", no_argument, NULL, FLAG_NO_FREEZE},
    {"mmap", no_argument, NULL, FLAG_MMAP},
    {"threads", required_argument, NULL, FLAG_THREADS},
    {"bundle", required_argument, NULL, FLAG_BUNDLE},
    {"exact-shapes", required_argument, NULL, FLAG_EXACT_SHAPES},
    {"cpu", required_argument, NULL, FLAG_CPU},
    {"and", no_argument, NULL, FLAG_AND},
    {"kernels", no_argument, NULL, FLAG_KERNELS},
    {"code", no_argument, NULL, FLAG_CODE},
    {"picture", no_argument, NULL, FLAG_PICTURE},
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

static int parse_count(Flag flag, const char *text, int lowest) {
    char *end;
    long count = strtol(text, &end, 10);
    if (end == text || *end || count < lowest || count > LARGEST_COUNT)
        die_of_usage("--%s takes a whole number from %d to %d, not '%s'", flag_name(flag), lowest,
                     LARGEST_COUNT, text);
    return (int)count;
}

static void append(Words *words, const char *word) {
    words->items = resize(words->items, words->count + 1, sizeof *words->items);
    words->items[words->count++] = word;
}

static void begin_call(Request *request) {
    request->calls = resize(request->calls, request->call_count + 1, sizeof *request->calls);
    request->calls[request->call_count++] = (Call){0};
}

// A flag that takes one name is refused the second time. If the last one won, a user who meant both
// would not find out.
static void set_once(const char **place, Flag flag, const char *value, const char *advice) {
    if (*place)
        die_of_usage("--%s was given twice%s", flag_name(flag), advice);
    if (!*value)
        die_of_usage("--%s needs a name", flag_name(flag));
    *place = value;
}

static void apply(Request *request, Flag flag, const char *value, int allowed) {
    Call *call = &request->calls[request->call_count - 1];
    switch (flag) {
    case FLAG_METHOD:
        set_once(&call->method, flag, value, allowed & FLAG_AND ? "; put --and between calls" : "");
        break;
    case FLAG_INPUT: append(&call->inputs, value); break;
    case FLAG_AND: begin_call(request); break;
    case FLAG_OUTPUT: request->output = value; break;
    case FLAG_STRICT: request->strict = true; break;
    case FLAG_NO_FUSE: request->no_fuse = true; break;
    case FLAG_NO_FREEZE: request->no_freeze = true; break;
    case FLAG_MMAP: request->mmap = true; break;
    case FLAG_THREADS: request->threads = parse_count(flag, value, 1); break;
    case FLAG_BUNDLE: set_once(&request->bundle, flag, value, "; a model takes one"); break;
    case FLAG_EXACT_SHAPES:
        request->has_exact_shapes = true;
        request->exact_shapes = parse_count(flag, value, 0);
        break;
    case FLAG_CPU: append(&request->cpus, value); break;
    case FLAG_KERNELS: request->detail |= TENON_DETAIL_KERNELS; break;
    case FLAG_CODE: request->detail |= TENON_DETAIL_CODE; break;
    case FLAG_PICTURE: request->detail |= TENON_DETAIL_PICTURE; break;
    case FLAG_ROUNDS: request->rounds = parse_count(flag, value, 1); break;
    case FLAG_PATTERN: request->pattern = value; break;
    case FLAG_REPLACEMENT: request->replacement = value; break;
    case FLAG_CONSTANT: append(&request->constants, value); break;
    case FLAG_HELP: request->help = true; break;
    }
}

static Flag flag_of(int found) {
    if (found == 'h')
        return FLAG_HELP;
    return found == 'o' ? FLAG_OUTPUT : (Flag)found;
}

// getopt_long leaves in `optopt` the flag that it knew, the letter that it did not, or zero.
static _Noreturn void refuse(int complaint, const char *word) {
    if (complaint == ':')
        die_of_usage("--%s needs a value", flag_name(flag_of(optopt)));
    if (flag_name(optopt))
        die_of_usage("--%s takes no value", flag_name(optopt));
    if (optopt)
        die_of_usage("unknown option '-%c'", optopt);
    die_of_usage("unknown option '%s'", word);
}

Request request_parse(int count, char **words, int allowed) {
    Request request = {0};
    begin_call(&request);
    int found;
    // The leading colon keeps getopt_long from printing messages of its own.
    while ((found = getopt_long(count, words, ":ho:", OPTIONS, NULL)) != -1) {
        if (found == ':' || found == '?')
            refuse(found, words[optind - 1]);
        Flag flag = flag_of(found);
        if (!(flag & (allowed | FLAG_HELP)))
            die_of_usage("--%s does not apply to '%s'", flag_name(flag), words[0]);
        apply(&request, flag, optarg, allowed);
    }
    if (count - optind > 1)
        die_of_usage("'%s' takes one file, but '%s' follows '%s'%s", words[0], words[optind + 1],
                     words[optind], allowed & FLAG_INPUT ? "; put --input before each input" : "");
    request.file = optind < count ? words[optind] : NULL;
    return request;
}

void request_free(Request *request) {
    for (size_t i = 0; i < request->call_count; i++)
        free(request->calls[i].inputs.items);
    free(request->calls);
    free(request->cpus.items);
    free(request->constants.items);
}
