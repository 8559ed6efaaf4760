// What mpi4py's tests leave out. Any number of ranks from 2 will do.
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(truth) if (!(truth)) fprintf(stderr, "rank %d fails at line %d\n", me, __LINE__), exit(1)
#define WORLD MPI_COMM_WORLD

static int me, ranks;

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

// Rank 0 has every other element, and the rest have them side by side.
static void types_that_only_match(void) {
    MPI_Datatype spaced;
    MPI_Type_vector(3, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    int data[5] = {7, -1, 8, -1, 9}, *all = calloc(5 * ranks, sizeof(int));
    me ? MPI_Bcast(data, 3, MPI_INT, 0, WORLD) : MPI_Bcast(data, 1, spaced, 0, WORLD);
    EXPECT(me ? data[1] == 8 && data[2] == 9 : data[1] == -1);
    MPI_Allgather((int[]){me, me + 1, me + 2}, 3, MPI_INT, all, me ? 3 : 1, me ? MPI_INT : spaced, WORLD);
    EXPECT(me ? all[5] == 3 : all[9] == 3 && all[8] == 0);
    MPI_Type_free(&spaced), free(all);
}

// Rank 0's elements are cut by segments, and have no gaps but list their halves the other way round.
static void long_buffers_of_odd_elements(int half) {
    enum { INTS = 576000 };
    int count = INTS / half / 2, *all = malloc(sizeof(int) * INTS * ranks), *own = all + me * INTS;
    MPI_Datatype swapped, pair;
    MPI_Type_indexed(2, (int[]){half, half}, (int[]){half, 0}, MPI_INT, &swapped), MPI_Type_commit(&swapped);
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    for (int i = 0; i < INTS; i++) own[i] = me * INTS + i;
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_INT, all, me ? INTS / 2 : count, me ? pair : swapped, WORLD);
    for (int i = 0; i < ranks * INTS; i++) {
        int is_swapped = (i < INTS) != (me == 0);
        EXPECT(all[i] == (!is_swapped ? i : i / half % 2 ? i - half : i + half));
    }
    MPI_Type_free(&swapped), MPI_Type_free(&pair), free(all);
}

static void a_padded_reduce_scatter_in_place(void) {
    enum { EACH = 50000 };
    struct { double value; int index; } *all = malloc(16 * EACH * ranks);
    for (int i = 0; i < EACH * ranks; i++) all[i].value = i + (i % ranks != me), all[i].index = me;
    MPI_Reduce_scatter_block(MPI_IN_PLACE, all, EACH, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    for (int i = 0; i < EACH; i++) EXPECT(all[i].value == me * EACH + i && all[i].index == (me * EACH + i) % ranks);
    free(all);
}

// Each share overwrites input that is read in the same call, and the rest is kept.
static void a_long_reduce_scatter_in_place(void) {
    int *counts = malloc(sizeof(int) * ranks), total = 0, first = 0;
    for (int rank = 0; rank < ranks; rank++) first += (rank < me) * (counts[rank] = 1001 + 400000 * rank), total += counts[rank];
    int *all = malloc(sizeof(int) * total);
    for (int i = 0; i < total; i++) all[i] = i;
    MPI_Reduce_scatter(MPI_IN_PLACE, all, counts, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < total; i++) EXPECT(all[i] == (i < counts[me] ? ranks * (first + i) : i));
    free(all), free(counts);
}

static void long_doubles_with_gaps(void) {
    long double data[3] = {1.1L * me, me, 2.2L * me};
    MPI_Datatype ends;
    MPI_Type_vector(2, 1, 2, MPI_LONG_DOUBLE, &ends), MPI_Type_commit(&ends);
    me ? MPI_Bcast(data, 2, MPI_LONG_DOUBLE, 1, WORLD) : MPI_Bcast(data, 1, ends, 1, WORLD);
    EXPECT(me || (data[0] == 1.1L && data[1] == 0 && data[2] == 1));
    MPI_Type_free(&ends);
}

static void absolute_addresses(void) {
    int value = me + 1;
    MPI_Aint address;
    MPI_Datatype type;
    MPI_Get_address(&value, &address);
    MPI_Type_create_hindexed(1, (int[]){1}, &address, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Bcast(MPI_BOTTOM, 1, type, 1, WORLD), MPI_Type_free(&type);
    EXPECT(value == 2);
}

// More than MPI_Pack can count. A communicator of one rank need not touch the memory.
static void an_element_of_four_gigabytes(void) {
    MPI_Datatype type;
    void *data = malloc(4L << 30);
    MPI_Type_contiguous(1 << 30, MPI_INT, &type), MPI_Type_commit(&type);
    EXPECT(MPI_Bcast(data, 1, type, 0, MPI_COMM_SELF) == MPI_SUCCESS);
    MPI_Type_free(&type), free(data);
}

struct digits { double unused; long value; char gap; int base; };

static void append(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    struct digits *a = left, *b = right;
    for (int i = 0; i < *count; i++) b[i].value += a[i].value * b[i].base, b[i].base *= a[i].base;
}

static void an_operator_on_a_type_with_holes(void) {
    enum { COUNT = 30000 };
    static struct digits own[COUNT];
    MPI_Datatype loose, type;
    MPI_Op op;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){8, 20}, (MPI_Datatype[]){MPI_LONG, MPI_INT}, &loose);
    MPI_Type_create_resized(loose, 0, sizeof *own, &type);
    MPI_Type_commit(&type), MPI_Op_create(append, 0, &op);
    long expected = 0;
    for (int rank = 0; rank <= me; rank++) expected = 10 * expected + rank + 1;
    for (int i = 0; i < COUNT; i++) own[i] = (struct digits){0.5, me + 1, 'x', 10};
    MPI_Scan(MPI_IN_PLACE, own, COUNT, type, op, WORLD);
    EXPECT(own[COUNT - 1].value == expected && own[COUNT - 1].gap == 'x' && own[0].unused == 0.5);
    MPI_Op_free(&op), MPI_Type_free(&type), MPI_Type_free(&loose);
}

// As hypre does: the first element counts the others, so the operator needs them all.
static void join_lists(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    int *a = left, *b = right;
    EXPECT(*count == 2000);
    memmove(b + 1 + a[0], b + 1, b[0] * sizeof *b), memcpy(b + 1, a + 1, a[0] * sizeof *a), b[0] += a[0];
}

static void an_operator_that_needs_the_whole_vector(void) {
    int list[2000] = {1, me};
    MPI_Op op;
    MPI_Op_create(join_lists, 0, &op);
    MPI_Allreduce(MPI_IN_PLACE, list, 2000, MPI_INT, op, WORLD), MPI_Op_free(&op);
    for (int rank = 0; rank < ranks; rank++) EXPECT(list[0] == ranks && list[1 + rank] == rank);
}

static void pairs(void) {
    struct { double value; int index; } own[2] = {{me % 2, me}, {-me, me}};
    float fortran[2] = {me / 2, me + 1};
    MPI_Allreduce(MPI_IN_PLACE, own, 2, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
    EXPECT(own[0].index == 0 && own[1].index == ranks - 1 && own[1].value == 1 - ranks);
    MPI_Allreduce(MPI_IN_PLACE, fortran, 1, MPI_2REAL, MPI_MAXLOC, WORLD);
    EXPECT(fortran[1] == (ranks - 1) / 2 * 2 + 1);
}

// What was worked out for one call must not serve another that only looks like it.
static void calls_that_take_turns(void) {
    int *counts = calloc(ranks, sizeof(int)), own[2] = {me + 1, 1}, result[2];
    for (int turn = 0; turn < 4; turn++) {
        int taker = turn % 2;
        counts[taker] = 2, counts[!taker] = 0, result[0] = -1;
        MPI_Reduce_scatter(own, result, counts, MPI_INT, turn < 2 ? MPI_MAX : MPI_MIN, WORLD);
        EXPECT(result[0] == (me != taker ? -1 : turn < 2 ? ranks : 1));
        MPI_Datatype type;
        MPI_Type_contiguous(1 + taker, MPI_INT, &type), MPI_Type_commit(&type);
        result[1] = me;
        MPI_Bcast(result, 1, type, 0, WORLD), MPI_Type_free(&type);
        EXPECT(result[1] == (taker ? 0 : me));
    }
    free(counts);
}

// Rank 1 cannot come to the collective until rank 0's library has sent it the rest of a message.
static void the_library_makes_progress(void) {
    enum { COUNT = 1 << 20 };
    static int data[2 * COUNT];
    MPI_Datatype spaced;
    MPI_Request unread, request = MPI_REQUEST_NULL;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &spaced), MPI_Type_commit(&spaced);
    // A probe that finds a message may do nothing else, so it must not be for this one.
    MPI_Isend(&me, 1, MPI_INT, me, 32767, WORLD, &unread);
    if (me == 0) MPI_Isend(data, 1, spaced, 1, 0, WORLD, &request);
    if (me == 1) usleep(20000), MPI_Recv(data, COUNT, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Type_free(&spaced);
    MPI_Recv(data, 1, MPI_INT, me, 32767, WORLD, MPI_STATUS_IGNORE), MPI_Wait(&unread, MPI_STATUS_IGNORE);
}

// Under MPICH, rank 0's request keeps its communicator until after the barrier.
static void freeing_waits_for_nobody(void) {
    MPI_Comm comm;
    MPI_Request request = MPI_REQUEST_NULL;
    int value = me;
    MPI_Comm_dup(WORLD, &comm), MPI_Barrier(comm);
    if (me == 0) MPI_Irecv(&value, 1, MPI_INT, 1, 0, comm, &request);
    if (me == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, comm);
    MPI_Comm_free(&comm), MPI_Barrier(WORLD), MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(value == (me ? me : 1));
}

// More kinds of communicator than are kept, which ranks have freed different numbers of.
static void communicators_come_and_go(void) {
    for (int round = 0; round < 40; round++) {
        MPI_Comm comm;
        int rank, first, last, kind = round / 2 % 6;
        MPI_Comm_split(WORLD, kind < 3 && me == kind ? MPI_UNDEFINED : 0, (me + kind) % ranks, &comm);
        if (comm == MPI_COMM_NULL) continue;
        MPI_Comm_rank(comm, &rank);
        first = me, PMPI_Bcast(&first, 1, MPI_INT, 0, comm);
        MPI_Scan((int[]){rank ? 1 : 100 * me}, &last, 1, MPI_INT, MPI_SUM, comm);
        EXPECT(last == 100 * first + rank);
        MPI_Comm_free(&comm);
    }
}

// Freed handles come round again, with other members.
static void *churn(void *parent) {
    for (int round = 0; round < 6; round++) {
        MPI_Comm part;
        int size, total = 1;
        MPI_Comm_split(*(MPI_Comm *)parent, round % 2 ? me % 2 : 0, -me, &part), MPI_Comm_size(part, &size);
        for (int call = 0; call < 20; call++) MPI_Allreduce((int[]){call}, &total, 1, MPI_INT, MPI_SUM, part);
        EXPECT(total == 19 * size);
        MPI_Comm_free(&part);
    }
    return NULL;
}

static void threads(void) {
    MPI_Comm parents[2];
    pthread_t thread;
    MPI_Comm_dup(WORLD, &parents[0]), MPI_Comm_dup(WORLD, &parents[1]);
    pthread_create(&thread, NULL, churn, &parents[0]), churn(&parents[1]), pthread_join(thread, NULL);
    MPI_Comm_free(&parents[0]), MPI_Comm_free(&parents[1]);
}

static void mistakes(void) {
    MPI_Comm comm;
    int value[2] = {1};
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    EXPECT(MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    EXPECT(MPI_Bcast(NULL, 0, MPI_INT, 0, comm) == MPI_SUCCESS);
    EXPECT(class_of(MPI_Allreduce(MPI_IN_PLACE, value, -1, MPI_INT, MPI_SUM, comm)) == MPI_ERR_COUNT);
    EXPECT(class_of(MPI_Allreduce(value, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm)) == MPI_ERR_BUFFER);
    EXPECT(class_of(MPI_Bcast(value, 1, MPI_INT, ranks, comm)) == MPI_ERR_ROOT);
    EXPECT(MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && *value == ranks);
    EXPECT(class_of(MPI_Allreduce(MPI_IN_PLACE, value, 1, me ? MPI_INT : MPI_FLOAT, MPI_SUM, comm)) == MPI_ERR_OTHER);
    MPI_Comm_free(&comm), MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    // An empty call on one rank must not leave its next to be matched with the others' first.
    if (me == 0) MPI_Allreduce(MPI_IN_PLACE, value, 0, MPI_INT, MPI_SUM, comm);
    EXPECT(class_of(MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_SUM, comm)) == MPI_ERR_OTHER);
    MPI_Comm_free(&comm);
}

// What rank 0 broadcast and the others left unread must not reach them on the next communicator.
static void a_mistake_before_freeing(void) {
    for (int round = 0, code = MPI_SUCCESS; code == MPI_SUCCESS; round++) {
        MPI_Comm comm;
        int value = me ? -1 : round;
        MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        code = MPI_Bcast(&value, round || me == 0, MPI_INT, 0, comm);
        if (round && code == MPI_SUCCESS) {
            EXPECT(value == round && round < 6);
            code = MPI_Barrier(comm);
        }
        MPI_Comm_free(&comm);
    }
}

// Only rank 0 loads what looks like a GPU runtime: too late for the world, but not for its copy.
static void a_gpu_runtime(const char *path) {
    MPI_Comm copy;
    double total[2];
    EXPECT(me || dlopen(path, RTLD_NOW));
    usleep(20000), MPI_Comm_dup(WORLD, &copy);
    MPI_Allreduce((double[]){1}, &total[0], 1, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Allreduce((double[]){1}, &total[1], 1, MPI_DOUBLE, MPI_SUM, copy);
    EXPECT(total[0] == ranks && total[1] == ranks);
    MPI_Comm_free(&copy);
}

static int meet(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    return MPI_Barrier(comm == MPI_COMM_SELF ? WORLD : comm);
}

// Libraries make collectives from the callbacks that tell them of an end.
static void callbacks_that_meet(void) {
    int key, lowest[2];
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet, &key, NULL);
    if (me == 0) MPI_Barrier(MPI_COMM_SELF);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    for (int round = 0; round < 10; round++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_attr(comm, key, NULL), MPI_Barrier(comm), MPI_Comm_free(&comm);
        close(lowest[round > 1] = dup(0));
    }
    EXPECT(lowest[1] < lowest[0] + 16);
}

static void one_rank_never_frees(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm), MPI_Barrier(comm);
    if (me) MPI_Comm_free(&comm);
}

// The thread's own variables are gone by then.
static void at_exit(void) { an_operator_on_a_type_with_holes(), MPI_Finalize(); }

int main(int count, char **arguments) {
    int level;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks);
    EXPECT(level == MPI_THREAD_MULTIPLE);
    if (count == 1) return callbacks_that_meet(), one_rank_never_frees(), MPI_Finalize();
    types_that_only_match(), an_operator_on_a_type_with_holes(), pairs(), the_library_makes_progress();
    long_buffers_of_odd_elements(3), long_buffers_of_odd_elements(960), long_buffers_of_odd_elements(96000);
    long_doubles_with_gaps(), a_padded_reduce_scatter_in_place(), a_long_reduce_scatter_in_place();
    absolute_addresses(), an_element_of_four_gigabytes(), freeing_waits_for_nobody();
    communicators_come_and_go(), calls_that_take_turns(), threads(), mistakes(), a_mistake_before_freeing();
    an_operator_that_needs_the_whole_vector(), a_gpu_runtime(arguments[1]);
    atexit(at_exit);
}
