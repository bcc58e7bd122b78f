#include "base/datum/device.h"

#include <stdio.h>
#include <string.h>

const char *device_name_in(char name[DEVICE_NAME_BYTES], Device device) {
    if (device == TENON_CPU)
        return "cpu";
    snprintf(name, DEVICE_NAME_BYTES, "cuda:%d", gpu_index(device));
    return name;
}

const char *device_name(Arena *arena, Device device) {
    return device_name_in(NEW(arena, char, DEVICE_NAME_BYTES), device);
}

Device device_named(const char *name) {
    if (!strcmp(name, "cpu") || !strcmp(name, "cpu:0"))
        return TENON_CPU;
    char own[DEVICE_NAME_BYTES];
    for (int index = 0; index < MOST_GPUS; index++)
        if (!strcmp(name, device_name_in(own, gpu_device(index))))
            return gpu_device(index);
    return NONE;
}
