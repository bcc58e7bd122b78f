// Reads the flags and the file name that follow a command's name.
#include "request.h"

#include "errors.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

// Far beyond any useful number of threads, rounds or shapes, and far from overflow.
enum { LARGEST_COUNT = 10000 };

// A flag has one of the four places, which also says what kind of value it takes.
typedef struct Flag {
    const char *name;
    const char *commands; // those that take it
    bool *truth;
    const char **text;
    Words *words;
    int *count;
    int lowest_count;
    // If it is not NULL, the flag is refused the second time, with this advice. If the last one
    // won, a user who meant both would not find out.
    const char *if_repeated;
} Flag;

static Request request = {.exact_shapes = -1};
static Call call; // the one that is being read
static bool ends_call;

// The flags that the code below names.
enum { HELP, OUTPUT, INPUT, AND };

static const Flag FLAGS[] = {
    [HELP] = {"help", "run explain bench compile rewrite info", .truth = &request.help},
    [OUTPUT] = {"output", "run compile", .text = &request.output},
    [INPUT] = {"input", "run explain bench compile info", .words = &call.inputs},
    [AND] = {"and", "compile", .truth = &ends_call},
    {"method", "run explain bench compile info", .text = &call.method, .if_repeated = ""},
    {"strict", "run explain bench", .truth = &request.strict},
    {"no-fuse", "run explain compile", .truth = &request.no_fuse},
    {"no-freeze", "run explain bench compile", .truth = &request.no_freeze},
    {"mmap", "run explain bench compile", .truth = &request.mmap},
    {"eval", "run explain bench compile info", .truth = &request.eval},
    {"device", "run explain bench", .text = &request.device, .if_repeated = "; a model is on one"},
    {"precision", "run explain bench compile", .text = &request.precision},
    {"threads", "run explain bench compile", .count = &request.threads, .lowest_count = 1},
    {"bundle", "run explain bench", .text = &request.bundle, .if_repeated = "; a model takes one"},
    {"exact-shapes", "run explain bench compile", .count = &request.exact_shapes},
    {"cpu", "compile", .words = &request.cpus},
    {"kernels", "explain", .truth = &request.kernels},
    {"code", "explain", .truth = &request.code},
    {"picture", "explain", .truth = &request.picture},
    {"rounds", "bench", .count = &request.rounds, .lowest_count = 1},
    {"pattern", "rewrite", .text = &request.pattern},
    {"replacement", "rewrite", .text = &request.replacement},
    {"constant", "rewrite", .words = &request.constants},
};

// getopt_long gives a letter for a short flag, so the long ones are numbered above every letter.
enum { FLAG_COUNT = sizeof FLAGS / sizeof *FLAGS, FIRST_NUMBER = 256 };

// From a flag's number, or from its letter.
static const Flag *flag_of(int found) {
    if (found >= FIRST_NUMBER)
        return &FLAGS[found - FIRST_NUMBER];
    return &FLAGS[found == 'h' ? HELP : OUTPUT];
}

static bool takes(const char *command, const Flag *flag) {
    return strstr(flag->commands, command);
}

static int parse_count(const Flag *flag, const char *text) {
    char *end;
    long count = strtol(text, &end, 10);
    if (end == text || *end || count < flag->lowest_count || count > LARGEST_COUNT)
        die_of_usage("--%s takes a whole number from %d to %d, not '%s'", flag->name,
                     flag->lowest_count, LARGEST_COUNT, text);
    return (int)count;
}

static void append(Words *words, const char *word) {
    words->items = resize(words->items, words->count + 1, sizeof *words->items);
    words->items[words->count++] = word;
}

static void end_call(void) {
    request.calls = resize(request.calls, request.call_count + 1, sizeof *request.calls);
    request.calls[request.call_count++] = call;
    call = (Call){0};
    ends_call = false;
}

static void apply(const char *command, const Flag *flag, const char *value) {
    if (!takes(command, flag))
        die_of_usage("--%s does not apply to '%s'", flag->name, command);
    if (flag->if_repeated && *flag->text)
        die_of_usage("--%s was given twice%s", flag->name,
                     takes(command, &FLAGS[AND]) ? "; put --and between calls" : flag->if_repeated);
    if (flag->if_repeated && !*value)
        die_of_usage("--%s needs a name", flag->name);
    if (flag->truth)
        *flag->truth = true;
    else if (flag->text)
        *flag->text = value;
    else if (flag->words)
        append(flag->words, value);
    else
        *flag->count = parse_count(flag, value);
}

// getopt_long leaves in `optopt` the flag that it knew, the letter that it did not, or zero.
static _Noreturn void refuse(int complaint, const char *word) {
    if (complaint == ':')
        die_of_usage("--%s needs a value", flag_of(optopt)->name);
    if (optopt >= FIRST_NUMBER)
        die_of_usage("--%s takes no value", flag_of(optopt)->name);
    if (optopt)
        die_of_usage("unknown option '-%c'", optopt);
    die_of_usage("unknown option '%s'", word);
}

const Request *request_parse(int count, char **words) {
    struct option options[FLAG_COUNT + 1] = {{0}};
    for (int i = 0; i < FLAG_COUNT; i++)
        options[i] =
            (struct option){FLAGS[i].name, FLAGS[i].truth ? no_argument : required_argument, NULL,
                            FIRST_NUMBER + i};
    int found;
    // The leading colon keeps getopt_long from printing messages of its own.
    while ((found = getopt_long(count, words, ":ho:", options, NULL)) != -1) {
        if (found == ':' || found == '?')
            refuse(found, words[optind - 1]);
        apply(words[0], flag_of(found), optarg);
        if (ends_call)
            end_call();
    }
    end_call();
    if (count - optind > 1)
        die_of_usage("'%s' takes one file, but '%s' follows '%s'%s", words[0], words[optind + 1],
                     words[optind],
                     takes(words[0], &FLAGS[INPUT]) ? "; put --input before each input" : "");
    request.file = optind < count ? words[optind] : NULL;
    return &request;
}
