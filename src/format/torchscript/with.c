// `with` statements. PyTorch's own managers set modes, which are followed here and never reach the
// host. For any other, `__exit__` must run even if the block fails, and a Graph has no handlers:
//
//   - before a `raise`, the `__exit__` of each open block is inlined;
//   - where an operator fails, the managers are still in a list in the state, and the next call
//     starts by exiting them. Only such a call could see what they change.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

typedef enum Manager { MANAGER_OWN, MANAGER_AUTOCAST, MANAGER_NO_GRAD, MANAGER_PROFILER } Manager;

static Manager manager_of_class(const Class *class) {
    if (!starts_with(class->package, "__torch__.torch."))
        return MANAGER_OWN;
    if (!strcmp(class->name, "autocast"))
        return MANAGER_AUTOCAST;
    if (!strcmp(class->name, "no_grad"))
        return MANAGER_NO_GRAD;
    return strcmp(class->name, "record_function") ? MANAGER_OWN : MANAGER_PROFILER;
}

static Manager manager_of(Script *s, Term manager) {
    Manager found = MANAGER_OWN;
    bool is_first = true;
    script_spend(s, manager.origins.count);
    EACH (const int, id, manager.origins) {
        const Class *class = s->origins.items[*id]->class;
        if (!class || !class_method(class, "__enter__"))
            continue;
        if (!is_first && manager_of_class(class) != found)
            script_refuse(s, "cannot tell whether this `with` sets one of PyTorch's modes; make "
                             "its manager in the statement itself");
        found = manager_of_class(class);
        is_first = false;
    }
    return found;
}

// ---- Exits ----

static Term call(Script *s, const char *kind, Terms operands) {
    return call_operator(s, kind, (Arguments){.terms = operands}, 1);
}

static void call_exit(Script *s, Term manager) {
    Term none = term_none();
    member_call(s, manager, "__exit__", (Arguments){.terms = TERMS(none, none, none)});
}

static void leave(Script *s, const With *with) {
    s->with = with->outer;
    if (with->manager.kind == TERM_UNSET)
        return;
    if (s->open_managers)
        call(s, "aten::pop", TERMS(term_saved(s, s->open_managers)));
    s->exit_depth++;
    call_exit(s, with->manager);
    s->exit_depth--;
}

void exit_open_blocks(Script *s) {
    const With *innermost = s->with;
    while (s->with)
        leave(s, s->with);
    s->with = innermost;
}

void exit_interrupted_blocks(Script *s) {
    if (!s->open_managers)
        return;
    Term open = term_saved(s, s->open_managers);
    Node *loop =
        emit(s, "prim::Loop", TERMS(call(s, "aten::len", TERMS(open)), term_bool(true)), 0);
    Block *outer = s->m->block;
    Block *body = s->m->block = NEW(s->arena, Block, 1);
    method_block_parameter(s->m);
    call_exit(s, call(s, "aten::pop", TERMS(open)));
    PUSH(s->arena, body->results, variable_of(s, term_bool(true)));
    s->m->block = outer;
    PUSH(s->arena, loop->blocks, *body);
}

// A model without state keeps nothing that a missed `__exit__` could leave wrong.
void plan_for_interruptions(Script *s) {
    if (s->open_managers || !s->has_own_managers || !s->module->state.count)
        return;
    s->open_managers = origin_create(s, ORIGIN_CONTAINER, NULL);
    s->open_managers->datum = datum_constant_sequence(s->arena, TENON_KIND_LIST, 0);
    learn(s, &s->open_managers->is_written);
}

// ---- Blocks ----

static With *inner_block(Script *s) {
    With *with = NEW(s->arena, With, 1);
    *with = s->with ? *s->with : (With){0};
    with->outer = s->with;
    with->manager = (Term){0};
    return with;
}

Term with_enter(Script *s, Term manager, const Tree *site) {
    With *with = inner_block(s);
    Manager kind = manager_of(s, manager);
    Term entered = kind == MANAGER_NO_GRAD
                       ? term_none()
                       : member_call(s, manager, "__enter__", (Arguments){.site = site});
    if (kind == MANAGER_AUTOCAST) {
        with->autocast = autocast_enter(s, manager, with->autocast);
    } else if (kind == MANAGER_NO_GRAD) {
        with->grad_mode = COMPUTE(s, "prim::ListConstruct", term_bool(false));
    } else if (kind == MANAGER_OWN) {
        with->manager = manager;
        s->has_own_managers = true;
        if (s->open_managers)
            call(s, "aten::append", TERMS(term_saved(s, s->open_managers), manager));
    }
    s->with = with;
    return entered;
}

void with_no_autocast(Script *s) {
    With *with = inner_block(s);
    with->autocast = NULL;
    s->with = with;
}

void with_exit(Script *s) {
    leave(s, s->with);
}

Term with_mode_operator(Script *s, const char *kind, const Arguments *arguments) {
    const With *with = s->with;
    int count = arguments->terms.count;
    bool has_grad_mode = with && with->grad_mode.kind != TERM_UNSET;
    if (has_grad_mode && !strcmp(kind, "aten::is_grad_enabled"))
        return emit_item(s, with->grad_mode, term_int(0));
    if (has_grad_mode && !strcmp(kind, "aten::set_grad_enabled") && count == 1) {
        emit(s, "aten::_set_item", TERMS(with->grad_mode, term_int(0), arguments->terms.items[0]),
             1);
        return term_none();
    }
    if (with && with->autocast && !strcmp(kind, "aten::is_autocast_enabled"))
        return with->autocast->on_gpu;
    if (with && with->autocast && !strcmp(kind, "aten::is_autocast_cpu_enabled"))
        return with->autocast->on_cpu;
    return (Term){0};
}
