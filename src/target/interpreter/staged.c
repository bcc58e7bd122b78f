// Interprets a kernel whose buffers are on another device. Buffers that overlap there share one
// copy, so that they overlap on the CPU too.
#include "target/interpreter/interpreter.h"

#include "target/target.h"

#include <stdalign.h>
#include <stdlib.h>

typedef struct Piece {
    uintptr_t start;
    uintptr_t end;
    int buffer;
    bool is_written;
    char *copy; // if it is the first of those that overlap. The other fields then cover them all
} Piece;

typedef struct Staging {
    const Kernel *k;
    const Reach *reaches;
    const Argument *arguments;
    const Queue *queue;
    Arena arena;
} Staging;

static int compare_starts(const void *left, const void *right) {
    uintptr_t a = ((const Piece *)left)->start;
    uintptr_t b = ((const Piece *)right)->start;
    return (a > b) - (a < b);
}

static Piece *sorted_pieces(Staging *s) {
    Piece *pieces = NEW(&s->arena, Piece, s->k->buffers.count);
    for (int i = 0; i < s->k->buffers.count; i++) {
        uintptr_t base = (uintptr_t)s->arguments[i].pointer;
        pieces[i] = (Piece){base + (uintptr_t)s->reaches[i].start,
                            base + (uintptr_t)s->reaches[i].end, .buffer = i};
    }
    EACH (const Instr, instr, s->k->instrs)
        if (instr->kind == INSTR_STORE)
            pieces[s->k->accesses.items[instr->index].buffer].is_written = true;
    qsort(pieces, (size_t)s->k->buffers.count, sizeof *pieces, compare_starts);
    return pieces;
}

// Copies the pieces that overlap the first, and returns how many those are.
static int copy_in(Staging *s, Piece *first, int count, Argument *own) {
    int joined = 1;
    if (first->start == first->end)
        return joined;
    while (joined < count && first[joined].start < first->end) {
        first->end = first[joined].end > first->end ? first[joined].end : first->end;
        first->is_written |= first[joined++].is_written;
    }
    size_t bytes = first->end - first->start;
    size_t skipped = first->start % alignof(Scalar);
    first->copy = (char *)arena_alloc(&s->arena, skipped + bytes) + skipped;
    must(queue_copy_and_wait(s->queue, first->copy, (const void *)first->start, bytes));
    for (const Piece *piece = first; piece < first + joined; piece++)
        own[piece->buffer].pointer =
            (void *)((uintptr_t)own[piece->buffer].pointer - first->start + (uintptr_t)first->copy);
    return joined;
}

static void run(void *context) {
    Staging *s = context;
    int count = s->k->buffers.count;
    Argument *own =
        arena_copy(&s->arena, s->arguments, (size_t)kernel_argument_count(s->k) * sizeof *own);
    Piece *pieces = sorted_pieces(s);
    for (int i = 0; i < count;)
        i += copy_in(s, &pieces[i], count - i, own);
    must(interpreter_run(s->k, own));
    for (const Piece *piece = pieces; piece < pieces + count; piece++)
        if (piece->copy && piece->is_written)
            must(queue_copy_and_wait(s->queue, (void *)piece->start, piece->copy,
                                     piece->end - piece->start));
}

static Status run_code(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                       const Queue *queue) {
    (void)first, (void)last;
    Staging s = *(const Staging *)code->state;
    s.arguments = arguments;
    s.queue = queue;
    Status status = attempt(run, &s);
    arena_free(&s.arena);
    return status;
}

const Code *interpreter_staged(Arena *kept, const Code *interpreted, const Reach *reaches) {
    static const CodeKind STAGED = {.run = run_code};
    Staging staging = {interpreted->state, .reaches = reaches};
    Code code = {&STAGED, .state = arena_copy(kept, &staging, sizeof staging),
                 .is_interpreted = true};
    return arena_copy(kept, &code, sizeof code);
}
