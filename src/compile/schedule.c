// A launch of one kernel is scheduled by its target, and a chain as a nest (bands.h).
#include "compile/schedule.h"

#include "base/log.h"
#include "compile/chains/bands.h"

typedef struct Asking {
    Scheduled *scheduled;
    Scheduling scheduling;
} Asking;

static void ask_target(void *context) {
    Asking *a = context;
    a->scheduled->forms =
        target_of(a->scheduled->device)->schedule(&a->scheduling, a->scheduled->kernel);
}

static void find_forms(const Scheduler *s, Scheduled *scheduled, const char *name) {
    Asking asking = {scheduled,
                     {s->arena, s->kept, scheduled->machine, s->cache_bytes, .name = name}};
    Status status = attempt(ask_target, &asking);
    if (status == TENON_ERROR_UNSUPPORTED) {
        scheduled->refusal = arena_print(s->arena, "%s", tenon_last_error());
        return;
    }
    must(status);
    // A nest sets scratch memory aside before it is known which form will run.
    const Code *usual = scheduled->forms.usual.code;
    const Code *faster = scheduled->forms.faster.code;
    bool needs_more = faster && faster->scratch_bytes > usual->scratch_bytes;
    scheduled->code->scratch_bytes = needs_more ? faster->scratch_bytes : usual->scratch_bytes;
}

// Equal kernels are scheduled once. The identity alone cannot tell that they are equal: it leaves
// out the values of passed slots, on which a Code's blocks and offsets depend.
Scheduled *schedule_on(Scheduler *s, Device device, const Kernel *kernel, const char *name) {
    Text key = {.arena = s->arena};
    kernel_identity(kernel, &key);
    uint32_t identity = hash_bytes(key.bytes, key.length);
    text_append(&key, (int[]){(int)kernel->ragged, device}, sizeof(int[2]));
    EACH (const Slot, slot, kernel->slots)
        text_append(&key, &slot->value, slot->pinned ? 0 : sizeof slot->value);
    int *place = table_place(s->arena, &s->places, key.bytes, key.length);
    if (*place == NONE) {
        Scheduled *scheduled = NEW(s->arena, Scheduled, 1);
        *scheduled = (Scheduled){kernel, device, s->cpu, identity, .code = NEW(s->kept, Code, 1)};
        must(target_of(device)->open(device, &scheduled->machine));
        if (!s->interpret)
            find_forms(s, scheduled, name);
        PUSH(s->arena, s->kernels, scheduled);
        *place = s->kernels.count - 1;
    }
    return s->kernels.items[*place];
}

ScheduledLaunch schedule_launch(Scheduler *s, const Draft *draft, const Widened *widened,
                                int number) {
    const Chain *chain = &draft->launches.items[number];
    ScheduledLaunch launch = {0};
    if (chain->members.count > 1) {
        schedule_chain(s, draft, widened, number, &launch);
    } else {
        Scheduled *only =
            schedule_on(s, launch_device(chain), widened[chain->members.items[0].number].kernel,
                        draft->labels[number].name);
        PUSH(s->arena, launch.kernels, only);
        launch.code = only->code;
    }
    if (dump_wanted("schedule")) {
        Text text = {.arena = s->arena};
        launch_print_schedule(&launch, number, &text);
        dump(s->arena, "schedule", text_string(&text));
    }
    return launch;
}
