/* A stand-in for libnvidia-ml.so.1, with the replies and error codes of NVIDIA's NVML reference.
 *
 * The folder $STAND_IN_GPUS has a file for each device, named by its index. It holds the utilisation in
 * percent, or a negative error code, and then the MiB in use. Without that folder, no driver is loaded. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned long long total, free, used; } Memory;

static int users;

/* A handle is the index plus one. */
static int state(uintptr_t handle, int *load, unsigned long long *mebibytes) {
    char path[4096];
    if (!users) return UNINITIALIZED;
    snprintf(path, sizeof path, "%s/%u", getenv("STAND_IN_GPUS"), (unsigned)handle - 1);
    FILE *file = fopen(path, "r");
    if (!file) return INVALID_ARGUMENT;
    int fields = fscanf(file, "%d %llu", load, mebibytes);
    fclose(file);
    return fields != 2 || *load == -GPU_IS_LOST ? GPU_IS_LOST : SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) {
    const char *folder = getenv("STAND_IN_GPUS");
    if (!folder || access(folder, R_OK)) return DRIVER_NOT_LOADED;
    users++;
    return SUCCESS;
}

int nvmlShutdown(void) { return users ? users--, SUCCESS : UNINITIALIZED; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    int load;
    unsigned long long used;
    if (!users) return UNINITIALIZED;
    for (*count = 0; state(*count + 1, &load, &used) != INVALID_ARGUMENT; ++*count) {}
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
    int load;
    unsigned long long used;
    return state(*handle = index + 1, &load, &used);
}

int nvmlDeviceGetName(uintptr_t handle, char *name, unsigned length) {
    snprintf(name, length, "Stand-in T1");
    return SUCCESS;
}

int nvmlDeviceGetUUID(uintptr_t handle, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%08x-0000-0000-0000-000000000000", (unsigned)handle - 1);
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(uintptr_t handle, Utilization *rates) {
    int load;
    unsigned long long used;
    int error = state(handle, &load, &used);
    if (error || load < 0) return error ? error : -load;
    rates->gpu = rates->memory = load;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, Memory *memory) {
    int load;
    unsigned long long used;
    int error = state(handle, &load, &used);
    if (error) return error;
    *memory = (Memory){16ULL << 30, (16ULL << 30) - (used << 20), used << 20};
    return SUCCESS;
}
