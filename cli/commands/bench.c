// `tenon bench`: times a model fused, against the same model with one kernel per operator.
//
// Nothing is timed until both agree with a run that uses neither the fuser nor the code generator,
// or, for a model too large to interpret, with each other.
// The two then take turns, so that a change in the machine's speed falls on both, and each is given
// the median of its rounds, which a few interruptions do not move.
//
// All of them get the same seeds, so that a model that draws random numbers can be compared too.
//
// With a bundle and no code generator, only the fused model has code, so it is timed alone.
//
// A model with state often only sets it up in its first call. So its second call is checked too,
// and that is the one timed, each time from the state that the first left.
#include "commands/commands.h"
#include "commands/compare.h"
#include "errors.h"
#include "inputs/inputs.h"
#include "program.h"
#include "progress.h"
#include "system.h"
#include "text.h"
#include "values.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { DEFAULT_ROUNDS = 21, CALLS_IN_LONGEST_ROUND = 1 << 20 };

// Long enough to drown the cost of reading the clock, and of refilling caches after the other's
// turn.
static const double ROUND_SECONDS = 0.01;

// The interpreter takes about a thousand times as long over products and convolutions.
static const double LONGEST_SECONDS_TO_INTERPRET = 0.005;
// Roughly how many times as fast as a core a GPU is at those.
enum { GPU_SPEED = 100 };

enum { FUSED, UNFUSED, CONTENDERS };

typedef struct Contender {
    const char *name;
    const char *doing; // in a cold call, for the line of progress
    Program program;
    const tenon_value *inputs; // never written: each program gets copies
    bool writes_inputs;
    double cold_seconds;
    int64_t launches;
    int64_t interpreted_launches;
    uint64_t seeds; // that its latest cold call took
    int calls_per_round;
    double *seconds_per_call; // of each round
} Contender;

static void restore_inputs(Contender *contender) {
    for (size_t i = 0; i < tenon_value_count(contender->inputs); i++)
        check(tenon_value_copy(tenon_instance_argument(contender->program.instance, i),
                               tenon_value_item(contender->inputs, i), contender->program.device));
}

static bool was_changed(const tenon_value *argument, const tenon_value *input) {
    if (tenon_value_was_written(argument) ||
        tenon_value_count(argument) != tenon_value_count(input))
        return true;
    for (size_t i = 0; tenon_value_item(input, i); i++)
        if (was_changed(tenon_value_item(argument, i), tenon_value_item(input, i)))
            return true;
    return false;
}

static double time_calls(tenon_instance *instance, int calls) {
    double start = now();
    for (int i = 0; i < calls; i++)
        check(tenon_instance_run(instance));
    check(tenon_synchronize());
    return now() - start;
}

static tenon_status next_seed(void *contender, uint64_t *seed) {
    *seed = ++((Contender *)contender)->seeds;
    return TENON_OK;
}

// A call that may have to compile. It notes how many kernels ran, and whether the inputs were
// written.
static tenon_status call_cold(void *context, const tenon_value *inputs) {
    Contender *contender = context;
    tenon_instance *instance = contender->program.instance;
    contender->inputs = inputs;
    restore_inputs(contender);
    int64_t launches = tenon_stat("kernel_launches");
    int64_t interpreted_launches = tenon_stat("interpreted_launches");
    contender->seeds = 0;
    tenon_instance_set_seeder(instance, next_seed, contender);
    progress_begin(contender->doing, 1);
    double start = now();
    tenon_status status = when_finished(tenon_instance_run(instance));
    tenon_instance_set_seeder(instance, NULL, NULL);
    contender->cold_seconds += now() - start;
    progress_end();
    contender->launches = tenon_stat("kernel_launches") - launches;
    contender->interpreted_launches = tenon_stat("interpreted_launches") - interpreted_launches;
    for (size_t i = 0; i < tenon_value_count(inputs); i++)
        if (was_changed(tenon_instance_argument(instance, i), tenon_value_item(inputs, i)))
            contender->writes_inputs = true;
    return status;
}

static void check_against(const Contender *reference, const Contender *contender,
                          Comparison *comparison) {
    const tenon_model *model = reference->program.model;
    tenon_instance *expected = reference->program.instance;
    tenon_instance *actual = contender->program.instance;
    const char *excuse = reference->seeds == contender->seeds
                             ? ""
                             : "; the two drew different random numbers, so neither need be wrong";
    for (size_t i = 0; i < tenon_model_output_count(model); i++)
        if (!compare_values(comparison, tenon_instance_result(actual, i),
                            tenon_instance_result(expected, i)))
            die("output %zu (%s) disagrees with %s: %s%s", i, contender->name, reference->name,
                comparison->mismatch, excuse);
    if (!reference->writes_inputs && !contender->writes_inputs)
        return;
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        if (!compare_values(comparison, tenon_instance_argument(actual, i),
                            tenon_instance_argument(expected, i)))
            die("input '%s' after the run (%s) disagrees with %s: %s",
                tenon_model_input_name(model, i), contender->name, reference->name,
                comparison->mismatch);
}

// Repeats the contender's first call, now compiled, on an instance that disturbs nothing. The time
// is the processor's, so that a busy machine makes the same choice. On a GPU it is the clock's.
static bool is_too_large_to_interpret(const Contender *contender) {
    Contender probe = {.program = contender->program, .inputs = contender->inputs};
    if (tenon_model_weight_count(probe.program.model) == 0)
        return false;
    check(tenon_instance_create(probe.program.model, &probe.program.instance));
    restore_inputs(&probe);
    clock_t start = clock();
    double elapsed = time_calls(probe.program.instance, 1);
    double seconds = probe.program.device == TENON_CPU ? (double)(clock() - start) / CLOCKS_PER_SEC
                                                       : elapsed * GPU_SPEED;
    tenon_instance_destroy(probe.program.instance);
    return seconds > LONGEST_SECONDS_TO_INTERPRET;
}

// The timed calls will start from the state that this one starts from.
static void call_again(Contender *contenders, int count) {
    for (int i = 0; i < count; i++) {
        check(
            tenon_instance_copy_state(contenders[i].program.saved, contenders[i].program.instance));
        check(call_cold(&contenders[i], contenders[FUSED].inputs));
    }
}

// Compares the results of the contenders, each of which has made its first call.
static void check_all(const Request *request, Contender *contenders, int count) {
    Contender *fused = contenders;
    Contender *last = &contenders[count - 1];
    Contender interpreted = {"the interpreter", .doing = "checking with the interpreter"};
    bool interprets = !is_too_large_to_interpret(last);
    if (interprets)
        interpreted.program = program_open(request, MODE_UNFUSED_INTERPRETED);
    const Contender *reference = interprets ? &interpreted : last;
    Comparison of_fused = {0};
    int calls = fused->program.saved ? 2 : 1;
    for (int call = 0; call < calls; call++) {
        if (call > 0)
            call_again(contenders, count);
        if (interprets)
            check(call_cold(&interpreted, fused->inputs));
        if (interprets && last != fused)
            check_against(&interpreted, last, &(Comparison){0});
        if (reference != fused)
            check_against(reference, fused, &of_fused);
    }
    if (reference == fused)
        puts("not checked: the model is too large for the interpreter");
    else
        printf("checked: %zu value%s against %s; largest difference %.2g\n", of_fused.elements,
               plural(of_fused.elements), interprets ? "the interpreter, unfused" : last->name,
               of_fused.largest_difference);
    program_close(&interpreted.program);
}

// Left alone, a model that writes to its inputs would drift into infinities or subnormals, which
// have other speeds, and one with state might fill a cache. Both are put back off the clock.
static double time_round(Contender *contender) {
    if (!contender->writes_inputs && !contender->program.saved)
        return time_calls(contender->program.instance, contender->calls_per_round);
    double seconds = 0;
    for (int i = 0; i < contender->calls_per_round; i++) {
        if (contender->writes_inputs)
            restore_inputs(contender);
        program_restore_state(&contender->program);
        check(tenon_synchronize());
        seconds += time_calls(contender->program.instance, 1);
    }
    return seconds;
}

// Also warms up. Restoring inputs counts here, since it may take far longer than the call.
static void choose_calls_per_round(Contender *contender) {
    contender->calls_per_round = 1;
    while (contender->calls_per_round < CALLS_IN_LONGEST_ROUND) {
        double start = now();
        time_round(contender);
        if (now() - start >= ROUND_SECONDS)
            return;
        contender->calls_per_round *= 2;
    }
}

static void race(Contender *contenders, int count, int rounds) {
    progress_begin_timing("timing rounds", (size_t)rounds);
    for (int i = 0; i < count; i++) {
        contenders[i].seconds_per_call = resize(NULL, (size_t)rounds, sizeof(double));
        choose_calls_per_round(&contenders[i]);
    }
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < count; i++)
            contenders[i].seconds_per_call[round] =
                time_round(&contenders[i]) / contenders[i].calls_per_round;
        progress_advance();
    }
    progress_end();
}

static int by_size(const void *a, const void *b) {
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

static double median(double *numbers, int count) {
    qsort(numbers, (size_t)count, sizeof *numbers, by_size);
    return (numbers[(count - 1) / 2] + numbers[count / 2]) / 2;
}

static void print_seconds(double seconds, int width) {
    if (seconds < 1e-3)
        printf("%*.2f us", width, seconds * 1e6);
    else
        printf("%*.2f ms", width, seconds * 1e3);
}

static void print_times(Contender *contenders, int count, int rounds) {
    const Contender *fused = contenders;
    double seconds[CONTENDERS] = {0};
    printf("  %-24s %7s %14s\n", "", "kernels", "time per call");
    for (int i = 0; i < count; i++) {
        seconds[i] = median(contenders[i].seconds_per_call, rounds);
        printf("  %-24s %7" PRId64, contenders[i].name, contenders[i].launches);
        print_seconds(seconds[i], 12);
        puts(contenders[i].interpreted_launches ? "  (interpreted)" : "");
    }
    if (count == CONTENDERS)
        printf("speed-up: %.2fx", seconds[UNFUSED] / seconds[FUSED]);
    else
        fputs("speed-up: unknown, since one kernel per operator needs LLVM", stdout);
    printf(" (medians of %d round%s%s%s)\n", rounds, plural((size_t)rounds),
           fused->writes_inputs ? "; inputs restored for each call" : "",
           fused->program.saved ? "; each call starts from the state that the first left" : "");
    printf("first %s, with start-up and compiling: ",
           fused->program.saved ? "two fused calls" : "fused call");
    print_seconds(fused->cold_seconds, 0);
    putchar('\n');
}

// Reading the clock around each kernel slows a call, so these runs come after the race.
static void print_profile(Contender *contender, int rounds) {
    tenon_profile *profile;
    char *table;
    check(tenon_profile_create(&profile));
    tenon_instance_set_profile(contender->program.instance, profile);
    progress_begin_timing("timing each kernel", (size_t)rounds);
    for (int round = 0; round < rounds; round++) {
        time_round(contender);
        progress_advance();
    }
    progress_end();
    tenon_instance_set_profile(contender->program.instance, NULL);
    check(tenon_profile_print(profile, (int64_t)rounds * contender->calls_per_round, &table));
    puts("\nwhere a fused call's time goes (means):");
    text_print_lines(stdout, table);
    tenon_text_free(table);
    tenon_profile_destroy(profile);
}

static void remark_on_training(const tenon_model *model) {
    tenon_training training;
    check(tenon_model_training(model, &training));
    if (training == TENON_TRAINING_SAVED)
        warn("the model was saved in training mode, and is timed in it; for inference, add --eval");
    if (training == TENON_TRAINING_FIXED)
        warn("the model's dropout or batch statistics work as in training, and are timed so; for "
             "inference, call eval() on it before it is traced or exported");
}

void command_bench(const Request *request) {
    Contender contenders[CONTENDERS] = {
        [FUSED] = {"fused", "compiling and running, fused",
                   .program = program_open(request, MODE_FUSED)},
        [UNFUSED] = {"one kernel per operator", .doing = "compiling and running, unfused"},
    };
    if (!request->eval)
        remark_on_training(contenders[FUSED].program.model);
    tenon_value *inputs =
        inputs_try(&contenders[FUSED].program, MISSING_IS_MADE_UP, call_cold, &contenders[FUSED]);
    int count = request->bundle && !system_has_code_generator() ? 1 : CONTENDERS;
    if (count == CONTENDERS) {
        contenders[UNFUSED].program = program_open(request, MODE_UNFUSED);
        check(call_cold(&contenders[UNFUSED], inputs));
    }
    check_all(request, contenders, count);

    int rounds = request->rounds ? request->rounds : DEFAULT_ROUNDS;
    race(contenders, count, rounds);
    print_times(contenders, count, rounds);
    print_profile(&contenders[FUSED], rounds);

    tenon_value_destroy(inputs);
    for (int i = 0; i < count; i++) {
        free(contenders[i].seconds_per_call);
        program_close(&contenders[i].program);
    }
}
