// Draws the line of progress on standard error, whose lock guards all the state here:
//
//     tenon: compiling, 17 of 512, 8 new kernels, 3 s
#include "progress.h"

#include "system.h"
#include "tenon.h"

#include <inttypes.h>
#include <stdio.h>

// A command that is over sooner than this would only flicker.
static const double QUIET_SECONDS = 0.5;
static const double SECONDS_BETWEEN_DRAWINGS = 0.2;

static const char ERASE[] = "\r\033[K";

static struct {
    const char *doing; // NULL if there is nothing to show, or nowhere to show it
    size_t done;
    size_t parts;
    int64_t earlier_kernels;
    double first_began; // or 0
    double drawn;       // when; 0 if the line is not on the screen
} line;

static void draw(void) {
    char parts[64] = "", kernels[64] = "", text[256];
    int64_t compiled = tenon_stat("kernels_compiled") - line.earlier_kernels;
    if (line.parts > 1)
        snprintf(parts, sizeof parts, ", %zu of %zu", line.done, line.parts);
    if (compiled)
        snprintf(kernels, sizeof kernels, ", %" PRId64 " new kernel%s", compiled,
                 compiled == 1 ? "" : "s");
    line.drawn = now();
    snprintf(text, sizeof text, "tenon: %s%s%s, %.0f s", line.doing, parts, kernels,
             line.drawn - line.first_began);
    // A line that wrapped could not be erased.
    int columns = terminal_columns();
    if (columns)
        fprintf(stderr, "%s%.*s", ERASE, columns - 1, text);
}

static void draw_if_due(void) {
    flockfile(stderr);
    if (line.doing && now() >= line.first_began + QUIET_SECONDS &&
        now() >= line.drawn + SECONDS_BETWEEN_DRAWINGS)
        draw();
    funlockfile(stderr);
}

void progress_begin_timing(const char *doing, size_t parts) {
    if (!terminal_columns())
        return;
    if (line.first_began == 0) {
        line.first_began = now();
        write_when_interrupted(ERASE);
    }
    line.doing = doing;
    line.done = 0;
    line.parts = parts;
    line.earlier_kernels = tenon_stat("kernels_compiled");
    draw_if_due();
}

void progress_begin(const char *doing, size_t parts) {
    progress_begin_timing(doing, parts);
    if (line.doing)
        ticker_start(draw_if_due, SECONDS_BETWEEN_DRAWINGS / 2);
}

void progress_advance(void) {
    flockfile(stderr);
    line.done++;
    funlockfile(stderr);
    draw_if_due();
}

void progress_end(void) {
    ticker_stop();
    progress_suspend();
    line.doing = NULL;
    progress_resume();
}

void progress_suspend(void) {
    flockfile(stderr);
    if (line.drawn != 0 && terminal_columns())
        fputs(ERASE, stderr);
    line.drawn = 0;
}

void progress_resume(void) {
    funlockfile(stderr);
}
