// The library's account of this machine, the clock, files, the terminal and a thread.
#include "system.h"

#include "errors.h"

#include <errno.h>
#include <libgen.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// The first word after `heading` in the text of tenon_describe_system. The caller frees it.
static char *first_word(const char *heading) {
    char *text;
    check(tenon_describe_system(&text));
    const char *line = strstr(text, heading);
    char *word = copy_text(line ? line + strlen(heading) : "");
    word[strcspn(word, " ,;\n")] = '\0';
    tenon_text_free(text);
    return word;
}

char *system_cpu_level(void) {
    return first_word("\ncpu: ");
}

bool system_has_code_generator(void) {
    char *library = first_word("\ncode generator: ");
    bool has = strcmp(library, "none") != 0;
    free(library);
    return has;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// ---- Files ----

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool is_directory(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

bool is_regular_file(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
}

bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

intmax_t file_bytes(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        die("%s: %s", path, strerror(errno));
    return facts.st_size;
}

void check_can_create(const char *path) {
    char *copy = copy_text(path);
    if (access(dirname(copy), W_OK) != 0)
        die("cannot write %s: %s", path, strerror(errno));
    free(copy);
}

// As `mkdir -p` does. If a file is in the way, the next step that uses the path fails.
void make_directories(const char *directory) {
    char *path = copy_text(directory);
    for (size_t end = 1; directory[end - 1]; end++) {
        if (directory[end] && directory[end] != '/')
            continue;
        path[end] = '\0';
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            die("cannot create the directory %s: %s", path, strerror(errno));
        path[end] = directory[end];
    }
    free(path);
}

// ---- The terminal ----

// This fails for a terminal that does not control the process, which has no background either.
static bool is_in_background(void) {
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

int terminal_columns(void) {
    enum { USUAL_COLUMNS = 80 };
    const char *type = getenv("TERM");
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || is_in_background() ||
        (type && strcmp(type, "dumb") == 0))
        return 0;
    return size.ws_col ? size.ws_col : USUAL_COLUMNS;
}

static const char *last_words;

// The signal has its default action again by now.
static void write_last_words(int signal_number) {
    if (!is_in_background())
        (void)!write(STDERR_FILENO, last_words, strlen(last_words));
    raise(signal_number);
}

void write_when_interrupted(const char *text) {
    static const int SIGNALS[] = {SIGINT, SIGTERM};
    last_words = text;
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++) {
        struct sigaction old, new = {.sa_handler = write_last_words, .sa_flags = (int)SA_RESETHAND};
        if (sigaction(SIGNALS[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(SIGNALS[i], &new, NULL);
    }
}

// ---- The ticker ----

static struct {
    void (*tick)(void);
    double seconds;
    bool is_running;
    pthread_t thread;
    sem_t stop;
} ticker;

static bool is_stopped_within(double seconds) {
    enum { BILLION = 1000000000 };
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + (int64_t)(seconds * BILLION);
    end = (struct timespec){end.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION};
    return sem_timedwait(&ticker.stop, &end) == 0;
}

static void *keep_ticking(void *unused) {
    while (!is_stopped_within(ticker.seconds))
        ticker.tick();
    return unused;
}

void ticker_start(void (*tick)(void), double seconds) {
    ticker.tick = tick;
    ticker.seconds = seconds;
    ticker.is_running = sem_init(&ticker.stop, 0, 0) == 0 &&
                        pthread_create(&ticker.thread, NULL, keep_ticking, NULL) == 0;
}

void ticker_stop(void) {
    if (!ticker.is_running)
        return;
    sem_post(&ticker.stop);
    pthread_join(ticker.thread, NULL);
    sem_destroy(&ticker.stop);
    ticker.is_running = false;
}
