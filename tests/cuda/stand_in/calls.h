// What every entry point shares: the lock, the log, planned failures and complaints.
#pragma once

#include "stand_in.h"

#include <stdbool.h>

// One recursive lock guards all state, and is held while work runs.
int lock(void);
void unlock(const int *held);
#define LOCK_UNTIL_RETURN() __attribute__((cleanup(unlock), unused)) int held = lock()

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int failure = (int)(call);                                                                 \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)

// Complains and returns `code` unless the condition holds. The rest is the message.
#define REQUIRE(condition, code, ...)                                                              \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            complain(__VA_ARGS__);                                                                 \
            return code;                                                                           \
        }                                                                                          \
    } while (0)

// Opens each of NVIDIA's functions.
#define ENTER()                                                                                    \
    LOCK_UNTIL_RETURN();                                                                           \
    TRY(log_call(__func__))

// Returns the planned failure's code, or 0.
int log_call(const char *function);
void log_launch(StandInLaunch launch);
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Both abort when the host has no memory.
void *zeroed(size_t bytes);
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

const char *setting(const char *variable, const char *otherwise);

#define HASH_START 0xcbf29ce484222325U
uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);
