// A pool is a list: a model has hundreds of constants, and they are looked up only when a plan is
// made.
#include "runtime/constants.h"

#include "base/pages.h"
#include "base/table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct Constant {
    ConstantPool *pool;
    Constant *next;
    Constant **link; // what points to it, once it is published
    int references;
    void *data;
    size_t bytes;
    size_t key_length;
    char key[];
};

struct ConstantPool {
    Constant *first;
    int references;
    Arena arena;
    Table numbers;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ConstantPool *constant_pool_create(void) {
    ConstantPool *pool = calloc(1, sizeof *pool);
    if (!pool)
        fail(TENON_ERROR_MEMORY, "out of memory for a pool of constants");
    return constant_pool_retain(pool);
}

ConstantPool *constant_pool_retain(ConstantPool *pool) {
    pthread_mutex_lock(&lock);
    pool->references++;
    pthread_mutex_unlock(&lock);
    return pool;
}

void constant_pool_release(ConstantPool *pool) {
    pthread_mutex_lock(&lock);
    bool is_last = pool && --pool->references == 0;
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    arena_free(&pool->arena);
    free(pool);
}

typedef struct Numbering {
    ConstantPool *pool;
    const Text *bytes;
    int number;
} Numbering;

static void find_number(void *context) {
    Numbering *n = context;
    Table *numbers = &n->pool->numbers;
    int *number = table_place(&n->pool->arena, numbers, n->bytes->bytes, n->bytes->length);
    *number = n->number = *number == NONE ? (int)numbers->count : *number;
}

int constant_pool_number(ConstantPool *pool, const Text *bytes) {
    Numbering numbering = {pool, bytes, NONE};
    pthread_mutex_lock(&lock);
    Status status = attempt(find_number, &numbering);
    pthread_mutex_unlock(&lock);
    must(status);
    return numbering.number;
}

Constant *constant_find(ConstantPool *pool, const Text *key) {
    pthread_mutex_lock(&lock);
    Constant *constant = pool->first;
    while (constant && (constant->key_length != key->length ||
                        memcmp(constant->key, key->bytes, key->length) != 0))
        constant = constant->next;
    if (constant)
        constant->references++;
    pthread_mutex_unlock(&lock);
    return constant;
}

Constant *constant_create(ConstantPool *pool, const Text *key, size_t bytes) {
    Constant *constant = malloc(sizeof *constant + key->length);
    void *data = constant ? pages_allocate(bytes) : NULL;
    if (!data) {
        free(constant);
        must(report_out_of_memory(bytes));
        return NULL;
    }
    *constant = (Constant){constant_pool_retain(pool), .references = 1, .data = data,
                           .bytes = bytes, .key_length = key->length};
    memcpy(constant->key, key->bytes, key->length);
    return constant;
}

// Two threads may make the same constant at once. Then each keeps its own.
void constant_publish(Constant *constant) {
    pthread_mutex_lock(&lock);
    constant->link = &constant->pool->first;
    constant->next = *constant->link;
    if (constant->next)
        constant->next->link = &constant->next;
    *constant->link = constant;
    pthread_mutex_unlock(&lock);
}

void *constant_data(const Constant *constant) {
    return constant->data;
}

size_t constant_bytes(const Constant *constant) {
    return constant->bytes;
}

void constant_release(Constant *constant) {
    pthread_mutex_lock(&lock);
    bool is_last = constant && --constant->references == 0;
    if (is_last && constant->link) {
        *constant->link = constant->next;
        if (constant->next)
            constant->next->link = constant->link;
    }
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    constant_pool_release(constant->pool);
    free(constant->data);
    free(constant);
}
