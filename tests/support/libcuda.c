/*
 * A stand-in for the driver's library, with just the calls that the live check makes. It holds each
 * to its real signature and order, and its one kernel doubles a number.
 *
 * STAND_IN_GPUS names the GPUs, between commas. STAND_IN_FAULT may be init, wrong, crash or hang.
 * The PTX that it is given goes to the file STAND_IN_PTX.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE, NO_DEVICE = 100, INVALID_CONTEXT = 201, UNKNOWN = 999 };

#define ADDRESS UINT64_C(0x7f1234560000)

static char names[8][64], context, module, kernel;
static int count, has_context;
static uint32_t memory;

static int fault_is(const char *name)
{
    const char *fault = getenv("STAND_IN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

int cuGetErrorName(int status, const char **name)
{
    *name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
    return SUCCESS;
}

int cuInit(unsigned flags)
{
    const char *list = getenv("STAND_IN_GPUS"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    int used = 0;
    while (list && count < 8 && sscanf(list, "%63[^,]%n", names[count], &used) == 1) {
        list += used + (list[used] == ',');
        count++;
    }
    if (fault_is("crash"))
        (void)raise(SIGSEGV);
    while (fault_is("hang"))
        pause();
    if (flags || fault_is("init"))
        return UNKNOWN;
    return count && !(visible && !*visible) ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *out)
{
    *out = count;
    return SUCCESS;
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return index < count ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetName(char *name, int size, int device)
{
    return snprintf(name, (size_t)size, "%s", names[device]) < size ? SUCCESS : INVALID_VALUE;
}

int cuCtxCreate_v2(void **out, unsigned flags, int device)
{
    *out = &context;
    return flags || device >= count || has_context++ ? INVALID_VALUE : SUCCESS;
}

int cuCtxDestroy_v2(const void *handle)
{
    has_context = 0;
    return handle == &context ? SUCCESS : INVALID_CONTEXT;
}

int cuModuleLoadData(void **out, const char *ptx)
{
    const char *path = getenv("STAND_IN_PTX");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) {
        (void)fputs(ptx, file);
        (void)fclose(file);
    }
    *out = &module;
    return has_context ? SUCCESS : INVALID_CONTEXT;
}

int cuModuleGetFunction(void **out, const void *handle, const char *name)
{
    *out = &kernel;
    return handle == &module && strcmp(name, "twice") == 0 ? SUCCESS : INVALID_VALUE;
}

int cuMemAlloc_v2(uint64_t *out, size_t size)
{
    *out = ADDRESS;
    return size == sizeof memory ? SUCCESS : INVALID_VALUE;
}

int cuMemcpyHtoD_v2(uint64_t to, const uint32_t *from, size_t size)
{
    memory = *from;
    return to == ADDRESS && size == sizeof memory ? SUCCESS : INVALID_VALUE;
}

int cuMemcpyDtoH_v2(uint32_t *to, uint64_t from, size_t size)
{
    *to = memory;
    return from == ADDRESS && size == sizeof memory ? SUCCESS : INVALID_VALUE;
}

int cuLaunchKernel(const void *handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   const void *stream, uint64_t **arguments, const void *extra)
{
    if (handle != &kernel || grid_x * grid_y * grid_z * block_x * block_y * block_z != 1 ||
        shared || stream || extra || *arguments[0] != ADDRESS)
        return INVALID_VALUE;
    memory *= fault_is("wrong") ? 1 : 2;
    return SUCCESS;
}
