// The few calls of libcuda.so that raben makes, for machines with no GPU. Device addresses fault
// if they are touched, copies wait until something is synchronised, and calls need a context.
// Of kernels it knows only the sum of f32 over 2 to 4 ranks, and refuses to compile the others.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201, INVALID_PTX = 218 };
enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, DEVICE = 2, UNIFIED = 4, MOST = 4096 };

struct end { size_t x, y; int type; void *host; char *device; void *array; size_t pitch; };
struct copy { struct end from, to; size_t width, height; };
struct ticket { int process, file; size_t len; char rest[48]; };

static struct allocation { char *address, *bytes; size_t len; int file; } allocations[MOST];
static struct copy queue[MOST];
static int queued;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread int contexts;

static struct allocation *find(char *address) {
    for (struct allocation *one = allocations; one < allocations + MOST; one++)
        if (one->address <= address && address < one->address + one->len) return one;
    return NULL;
}

static char *reach(struct end end, size_t width, size_t height) {
    struct allocation *one = find(end.device);
    if (!one) return end.device;
    if (end.device + (height - 1) * end.pitch + width > one->address + one->len) abort();
    return one->bytes + (end.device - one->address);
}

static void drain(void) {
    for (struct copy *copy = queue; copy < queue + queued; copy++) {
        char *to = reach(copy->to, copy->width, copy->height);
        char *from = reach(copy->from, copy->width, copy->height);
        for (size_t row = 0; row < copy->height; row++)
            memcpy(to + row * copy->to.pitch, from + row * copy->from.pitch, copy->width);
    }
    queued = 0;
}

#define LOCKED(...) \
    pthread_mutex_lock(&lock); __VA_ARGS__; pthread_mutex_unlock(&lock)
#define IN_CONTEXT(...) \
    if (!contexts) return INVALID_CONTEXT; \
    LOCKED(__VA_ARGS__); \
    return SUCCESS

int cuInit(unsigned flags) { return flags; }
int cuDeviceGetCount(int *count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int *device, int number) { return *device = number; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = queue, device; }
int cuCtxPushCurrent_v2(void *context) { return contexts++, context != queue; }
int cuCtxPopCurrent_v2(void **context) { return contexts--, *context = queue, SUCCESS; }
int cuStreamCreate(void **stream, unsigned flags) { IN_CONTEXT(*stream = queue); }
int cuEventCreate(void **event, unsigned flags) { IN_CONTEXT(*event = queue); }
int cuEventRecord(void *event, void *stream) { IN_CONTEXT(); }
int cuEventSynchronize(void *event) { IN_CONTEXT(drain()); }
int cuStreamSynchronize(void *stream) { IN_CONTEXT(drain()); }
int cuMemHostAlloc(void **start, size_t len, unsigned flags) { IN_CONTEXT(*start = malloc(len)); }
int cuMemFreeHost(void *start) { IN_CONTEXT(free(start)); }

// Addresses are never used again, so a freed one stays unknown.
static char *map(int file, size_t len, int protection) {
    struct allocation *one = allocations;
    while (one->len) one++;
    char *address = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *one = (struct allocation){address, mmap(NULL, len, protection, MAP_SHARED, file, 0), len, file};
    return address;
}

int cuMemAlloc_v2(char **address, size_t len) {
    if (len > 1UL << 32) return OUT_OF_MEMORY;
    int file = memfd_create("device", MFD_CLOEXEC);
    if (ftruncate(file, len)) abort();
    IN_CONTEXT(*address = map(file, len, PROT_READ | PROT_WRITE));
}

int cuMemFree_v2(char *address) {
    IN_CONTEXT(
        drain();
        struct allocation *one = find(address);
        munmap(one->bytes, one->len), close(one->file), one->len = 0);
}

int cuIpcGetMemHandle(struct ticket *ticket, char *address) {
    IN_CONTEXT(*ticket = (struct ticket){getpid(), find(address)->file, find(address)->len});
}

// As with the driver, a process cannot open its own memory. Another's can only be read.
int cuIpcOpenMemHandle_v2(char **address, struct ticket ticket, unsigned flags) {
    char path[64];
    if (ticket.process == getpid()) return INVALID_CONTEXT;
    sprintf(path, "/proc/%d/fd/%d", ticket.process, ticket.file);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return INVALID_VALUE;
    IN_CONTEXT(*address = map(file, ticket.len, PROT_READ));
}

int cuIpcCloseMemHandle(char *address) { return cuMemFree_v2(address); }

// A kernel's handle is its number of ranks.
int cuModuleLoadData(size_t *module, const char *ptx) {
    return sscanf(ptx, "// sum of f32 over %zu", module) == 1 && *module <= 4 ? SUCCESS : INVALID_PTX;
}

int cuModuleGetFunction(size_t *kernel, size_t module, const char *name) { IN_CONTEXT(*kernel = module); }

int cuLaunchKernel(size_t ranks, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned v,
                   unsigned w, unsigned shared, void *stream, char ***arguments, void **extra) {
    size_t count = (size_t)*arguments[0];
    float *at[5];
    IN_CONTEXT(
        drain();
        for (size_t index = 0; index <= ranks; index++)
            at[index] = (float *)reach((struct end){.device = *arguments[1 + index]}, 4 * count, 1);
        for (size_t i = 0; i < count && i < (size_t)blocks * threads; i++) {
            float low = at[1][i] + at[2][i];
            at[0][i] = ranks == 2 ? low : low + (ranks == 3 ? at[3][i] : at[3][i] + at[4][i]);
        });
}

int cuPointerGetAttribute(int *value, int attribute, char *address) {
    LOCKED(int is_known = find(address) != NULL);
    *value = attribute == MEMORY_TYPE ? DEVICE : 0;
    return is_known && (attribute == MEMORY_TYPE || attribute == DEVICE_ORDINAL) ? SUCCESS : INVALID_VALUE;
}

int cuMemcpy2DAsync_v2(const struct copy *copy, void *stream) {
    if (copy->from.type != UNIFIED || copy->to.type != UNIFIED) return INVALID_VALUE;
    if (copy->from.pitch < copy->width || copy->to.pitch < copy->width) return INVALID_VALUE;
    IN_CONTEXT(if (queued == MOST) drain(); queue[queued++] = *copy);
}

int cuMemcpyAsync(char *to, char *from, size_t len, void *stream) {
    struct end end = {.type = UNIFIED, .pitch = len};
    struct copy copy = {end, end, len, 1};
    copy.from.device = from, copy.to.device = to;
    return cuMemcpy2DAsync_v2(&copy, stream);
}

int cuMemcpy(char *to, char *from, size_t len) {
    return cuMemcpyAsync(to, from, len, NULL) ?: cuEventSynchronize(NULL);
}
