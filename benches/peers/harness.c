// An iteration writes the input, calls, and reads the output, as an application does. The same
// loop without the call is subtracted. Ranks meet in a shared file, and never through the library.
#define _GNU_SOURCE
#include "harness.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MAX_RANKS = 256, WARM_UP_MICROS = 3000, SAMPLE_MICROS = 5000, HOPS = 400 };
static const size_t SIZE_OF[] = {4, 8, 4, 1, 8};

static struct {
    _Atomic int ready;
    pthread_barrier_t barrier;
    struct order { long collective, bytes; } order;
    double start[MAX_RANKS], end[MAX_RANKS];
} *page;
static int rank, ranks;

static double micros(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

static _Alignas(128) _Atomic int ball;
static double hop_micros;

static void *bounce(void *is_second) {
    int side = is_second != NULL, cores[2];
    sscanf(getenv("PEERS_CORES"), "%d,%d", &cores[0], &cores[1]);
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cores[side], &only);
    sched_setaffinity(0, sizeof only, &only);
    double start = 0;
    for (int turn = side; turn < 2 * HOPS; turn += 2) {
        while (ball != turn) {}
        if (turn == HOPS) start = micros();
        atomic_store_explicit(&ball, turn + 1, memory_order_release);
    }
    if (!side) hop_micros = (micros() - start) / HOPS;
    return NULL;
}

// A hypervisor moves cores nearer and further apart, so each sample is bracketed by this probe.
static double hop(void) {
    pthread_barrier_wait(&page->barrier);
    if (rank == 0) {
        pthread_t threads[2];
        ball = 0;
        for (int side = 0; side < 2; side++) pthread_create(&threads[side], NULL, bounce, side ? threads : NULL);
        for (int side = 0; side < 2; side++) pthread_join(threads[side], NULL);
    }
    pthread_barrier_wait(&page->barrier);
    return hop_micros;
}

// The blocks in this rank's input, or in its output.
static size_t blocks(const struct call *call, int is_output) {
    int at_root = rank == call->root;
    switch (call->collective) {
    case BARRIER: return 0;
    case REDUCE: return !is_output || at_root;
    case BROADCAST: return is_output || at_root;
    case EXSCAN: return !is_output || rank > 0;
    case GATHER: case GATHERV: return is_output ? at_root * ranks : 1;
    case SCATTER: case SCATTERV: return is_output ? 1 : at_root * ranks;
    case ALLGATHER: case ALLGATHERV: return is_output ? ranks : 1;
    case ALLTOALL: case ALLTOALLV: return ranks;
    case REDUCE_SCATTER_BLOCK: case REDUCE_SCATTER: return is_output ? 1 : ranks;
    case SEND: return is_output ? rank == (call->root + 1) % ranks : at_root;
    default: return 1;
    }
}

// A located value is written as one word, whose upper half is an index of 0.
#define WITH_ELEMENT(kind, ...)                                \
    switch (kind) {                                            \
    case F32_SUM: { typedef float T; __VA_ARGS__ } break;      \
    case F64_SUM: { typedef double T; __VA_ARGS__ } break;     \
    case I32_MAX: { typedef int T; __VA_ARGS__ } break;        \
    case I32_MAX_LOC: { typedef long T; __VA_ARGS__ } break;   \
    default: { typedef unsigned char T; __VA_ARGS__ } break;   \
    }

// Small enough that bytes do not overflow, where libraries differ, at up to 8 ranks.
static inline int value(int of, unsigned index, int iteration) {
    return of + ((iteration + index + (index >> 10)) & 15);
}

__attribute__((noinline)) static void write_input(const struct call *call, int iteration) {
    unsigned count = call->count * blocks(call, 0);
    void *input = call->collective == BROADCAST ? call->output : call->input;
    int own = rank;
    WITH_ELEMENT(call->kind, for (unsigned i = 0; i < count; i++) ((T *)input)[i] = value(own, i, iteration);)
}

static volatile unsigned sink;

__attribute__((noinline)) static void read_output(const struct call *call) {
    size_t bytes = call->count * blocks(call, 1) * SIZE_OF[call->kind];
    unsigned sum = 0;
    for (size_t at = 0; at < bytes; at += 64) sum += ((unsigned char *)call->output)[at];
    sink = sum;
}

static void check_output(const struct call *call, int iteration) {
    for (size_t at = 0; at < call->count * blocks(call, 1); at++) {
        // The output is the reduction of the ranks from `first` to `last`, at `index`.
        size_t index = at % call->count, own_block = rank * call->count;
        int first = 0, last = ranks - 1, right = 0;
        switch (call->collective) {
        case SCAN: last = rank; break;
        case EXSCAN: last = rank - 1; break;
        case SCATTER: case SCATTERV: index += own_block; // fall through
        case BROADCAST: case SEND: first = last = call->root; break;
        case SENDRECV: case EXCHANGE: first = last = (rank + ranks - 1) % ranks; break;
        case ALLTOALL: case ALLTOALLV: index += own_block; // fall through
        case GATHER: case GATHERV: case ALLGATHER: case ALLGATHERV: first = last = at / call->count; break;
        case REDUCE_SCATTER_BLOCK: case REDUCE_SCATTER: index += own_block;
        }
        int terms = call->kind == I32_MAX || call->kind == I32_MAX_LOC ? 1 : last - first + 1;
        int wanted = terms * value(last, index, iteration) - terms * (terms - 1) / 2;
        WITH_ELEMENT(call->kind, right = ((T *)call->output)[at] == (T)wanted;)
        if (!right) fprintf(stderr, "wrong result at element %zu on rank %d\n", at, rank), exit(3);
    }
}

// The mean time of an iteration, from the first rank's start to the last rank's end.
static double time_loop(struct call *call, int iterations, void *state, contestant run) {
    pthread_barrier_wait(&page->barrier);
    double start = micros();
    for (int iteration = 0; iteration < iterations; iteration++) {
        // The root moves on, so that small calls cannot run ahead of each other.
        call->root = iteration % ranks;
        write_input(call, iteration);
        if (run) run(state, call);
        read_output(call);
    }
    double end = micros();
    page->start[rank] = start, page->end[rank] = end;
    pthread_barrier_wait(&page->barrier);
    for (int other = 0; other < ranks; other++) {
        if (page->start[other] < start) start = page->start[other];
        if (page->end[other] > end) end = page->end[other];
    }
    return (end - start) / iterations;
}

static void open_page(void) {
    page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("PEERS_PAGE"), O_RDWR), 0);
    if (page == MAP_FAILED || ranks > MAX_RANKS) perror("PEERS_PAGE"), exit(2);
    if (rank == 0) {
        pthread_barrierattr_t shared;
        pthread_barrierattr_init(&shared);
        pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_barrier_init(&page->barrier, &shared, ranks);
        page->ready = 1;
    }
    while (!page->ready) usleep(100);
}

// Between orders all ranks sleep, so other libraries' jobs can take turns with this one.
static struct order next_order(FILE *orders) {
    if (rank == 0 && fscanf(orders, "%ld %ld", &page->order.collective, &page->order.bytes) != 2) page->order.collective = -1;
    pthread_barrier_wait(&page->barrier);
    return page->order;
}

static void sample(struct order order, int is_checked, FILE *samples, void *state, contestant run) {
    struct call call = {.collective = order.collective, .kind = atoi(getenv("PEERS_KIND")), .root = rank};
    size_t element = SIZE_OF[call.kind], offset = atoi(getenv("PEERS_OFFSET")) * element, room[2];
    call.count = order.bytes / element;
    for (int side = 0; side < 2; side++) room[side] = offset + order.bytes * (blocks(&call, side) > 1 ? ranks : 1) + 1;
    char *input = memset(malloc(room[0]), 1, room[0]), *output = memset(malloc(room[1]), 1, room[1]);
    call.input = input + offset, call.output = output + offset;

    double each = time_loop(&call, 2, state, run);
    for (int round = 0; round < 3 && each < WARM_UP_MICROS * 10; round++) each = time_loop(&call, 2 + WARM_UP_MICROS / 3 / each, state, run);
    int iterations = 2 + SAMPLE_MICROS / each;
    double before = hop(), cost = time_loop(&call, iterations, state, run);
    if (is_checked) check_output(&call, iterations - 1);
    cost -= time_loop(&call, iterations, state, NULL);
    double after = hop();
    free(input), free(output);
    pthread_barrier_wait(&page->barrier);
    if (rank == 0) fprintf(samples, "%.4f %.4f %.4f\n", cost, before, after), fflush(samples);
}

void harness(int own_rank, int size, void *state, contestant run) {
    rank = own_rank, ranks = size;
    if (ranks != atoi(getenv("PEERS_RANKS"))) fprintf(stderr, "started with %d ranks\n", ranks), exit(2);
    open_page();
    FILE *orders = fopen(getenv("PEERS_ORDERS"), "r"), *samples = fopen(getenv("PEERS_SAMPLES"), "w");
    if (!orders || !samples) perror("PEERS_ORDERS, PEERS_SAMPLES"), exit(2);
    for (struct order last = {-1}, order; (order = next_order(orders)).collective >= 0; last = order)
        sample(order, memcmp(&order, &last, sizeof order) != 0, samples, state, run);
}
