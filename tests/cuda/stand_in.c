// The few calls of libcuda.so that raben makes, for machines with no GPU. Device addresses fault
// if they are touched, copies wait until an event is synchronised, and calls need a context.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201 };
enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, DEVICE = 2, UNIFIED = 4, MOST = 4096 };

struct end { size_t x, y; int type; void *host; char *device; void *array; size_t pitch; };
struct copy { struct end from, to; size_t width, height; };

static struct allocation { char *address, *bytes; size_t len; } allocations[MOST];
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
int cuMemHostAlloc(void **start, size_t len, unsigned flags) { IN_CONTEXT(*start = malloc(len)); }
int cuMemFreeHost(void *start) { IN_CONTEXT(free(start)); }

// Addresses are never used again, so a freed one stays unknown.
int cuMemAlloc_v2(char **address, size_t len) {
    if (len > 1UL << 32) return OUT_OF_MEMORY;
    IN_CONTEXT(
        struct allocation *one = allocations;
        while (one->len) one++;
        *address = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *one = (struct allocation){*address, calloc(len, 1), len});
}

int cuMemFree_v2(char *address) {
    IN_CONTEXT(drain(); free(find(address)->bytes); find(address)->len = 0);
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
