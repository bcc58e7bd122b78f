#include "value/builder.h"

#include "value/tensor.h"

Scalar decide(Builder *b, Prim uniform) {
    if (!prim_is_fixed(&b->prims, uniform))
        PUSH(b->arena, b->decisions, uniform);
    return prim_node(&b->prims, uniform)->value;
}

Effects effects_so_far(const Builder *b) {
    return (Effects){b->writes.count, b->written.count, b->changed.count, b->checks.count};
}

// A list is changed only as an operator's last act, so that never needs undoing.
void undo_effects_since(Builder *b, Effects before) {
    while (b->writes.count > before.writes) {
        Write write = b->writes.items[--b->writes.count];
        write.storage->version = write.replaced;
    }
    while (b->written.count > before.written)
        b->sources.items[b->written.items[--b->written.count]->source].is_written = false;
    b->checks.count = before.checks;
}
