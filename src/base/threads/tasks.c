// Scratch memory belongs to a thread. It only grows, and is freed when the thread ends.
#include "base/threads/tasks.h"

#include "base/threads/pool.h"
#include "os/pages.h"
#include "os/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

// Waking threads takes a few microseconds, which work of this many cycles repays.
enum { PARALLEL_CYCLES = 40000 };

static ThreadSlot scratch_slot; // frees a thread's scratch memory when it ends
static bool has_slot;

static void create_slot(void) {
    has_slot = thread_slot_create(&scratch_slot, free);
}

static char *thread_scratch(size_t bytes) {
    static Once once = ONCE_INITIALISER;
    static _Thread_local struct {
        char *memory;
        size_t bytes;
    } scratch;
    if (bytes <= scratch.bytes)
        return scratch.memory;
    run_once(&once, create_slot);
    char *larger = has_slot ? pages_allocate(bytes) : NULL;
    if (!larger || !thread_slot_set(scratch_slot, larger)) {
        free(larger);
        return NULL;
    }
    free(scratch.memory);
    scratch.bytes = bytes;
    return scratch.memory = larger;
}

typedef struct Sharing {
    const Tasks *tasks;
    atomic_bool has_failed;
} Sharing;

static void run_some(int64_t first, int64_t last, void *context) {
    Sharing *sharing = context;
    const Tasks *tasks = sharing->tasks;
    char *scratch = tasks->scratch_bytes ? thread_scratch(tasks->scratch_bytes) : NULL;
    if (scratch || !tasks->scratch_bytes)
        tasks->run(first, last, scratch, tasks->context);
    else
        sharing->has_failed = true;
}

Status share_tasks(const Tasks *tasks) {
    Sharing sharing = {tasks, false};
    if (tasks->count < 2 || (double)tasks->count * tasks->cycles < PARALLEL_CYCLES)
        run_some(0, tasks->count, &sharing);
    else
        parallel_for(tasks->count, run_some, &sharing);
    return sharing.has_failed ? set_out_of_memory(tasks->scratch_bytes) : TENON_OK;
}
