// Memory that is computed from a model's constants alone: folded values, and packed weights. A pool
// knows each by a key that says how it was made, so plans for other shapes, and models that share
// the pool, use the same copy. It lives as long as some plan holds it.
#ifndef TENON_RUNTIME_CONSTANTS_H
#define TENON_RUNTIME_CONSTANTS_H

#include "base/text.h"

typedef struct Constant Constant;
typedef struct ConstantPool ConstantPool;
typedef ARRAY(Constant *) Constants;

// Pools and constants are counted, and any thread may use them. Releasing NULL is allowed.
ConstantPool *constant_pool_create(void);
ConstantPool *constant_pool_retain(ConstantPool *pool);
void constant_pool_release(ConstantPool *pool);

// A number that the pool gives to these bytes alone, for as long as it lives. A key can use it in
// their place, and so stay short however long a value's history is.
int constant_pool_number(ConstantPool *pool, const Text *bytes);

// The published constant with this key, or NULL.
Constant *constant_find(ConstantPool *pool, const Text *key);
// Uninitialised, and not yet to be found.
Constant *constant_create(ConstantPool *pool, const Text *key, size_t bytes);
void constant_publish(Constant *constant);
void *constant_data(const Constant *constant);
size_t constant_bytes(const Constant *constant);
void constant_release(Constant *constant);

#endif
