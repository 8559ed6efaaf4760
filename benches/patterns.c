// What programs do and IMB does not: derived datatypes, their own operators, lengths that keep
// changing, and short-lived communicators. Each call is timed as MPI_ and as PMPI_ in turn.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 100000, TURNS = 9 };
enum pattern { ALLREDUCE, BROADCAST, ALLGATHER, ANY_ALLREDUCE, ANY_BROADCAST, NEW_COMMUNICATOR };
enum way { LIBRARY, ACCELERATED, NO_CALL };

struct padded { int index; double value; };

static int me, ranks;
static char *input, *output;

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    for (long i = 0; i < (long)*count * size / 8; i++) ((double *)right)[i] += ((double *)left)[i];
}

static void least(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    struct padded *a = left, *b = right;
    for (int i = 0; i < *count; i++) if (a[i].value < b[i].value) b[i] = a[i];
}

static double seconds(enum way way, enum pattern pattern, MPI_Datatype type, MPI_Op op, int most, unsigned dice) {
    MPI_Aint start, extent;
    MPI_Type_get_extent(type, &start, &extent);
    int iterations = pattern == NEW_COMMUNICATOR ? 20 : 3 + 2000000 / (1000 + most * extent);
    PMPI_Barrier(MPI_COMM_WORLD);
    double begun = MPI_Wtime();
    for (int i = 0; i < iterations; i++) {
        MPI_Comm comm = MPI_COMM_WORLD;
        dice = dice * 1664525 + 1013904223;
        int count = pattern == ANY_ALLREDUCE || pattern == ANY_BROADCAST ? 1 + (int)(dice >> 8) % most : most;
        memset(input, 32 + i % 32, count * extent);
        if (way == NO_CALL) continue;
        if (pattern == NEW_COMMUNICATOR) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        if (pattern == BROADCAST || pattern == ANY_BROADCAST) (way ? MPI_Bcast : PMPI_Bcast)(input, count, type, i % ranks, comm);
        else if (pattern == ALLGATHER) (way ? MPI_Allgather : PMPI_Allgather)(input, count, type, output, count, type, comm);
        else (way ? MPI_Allreduce : PMPI_Allreduce)(input, output, count, type, op, comm);
        if (pattern == NEW_COMMUNICATOR) MPI_Comm_free(&comm);
    }
    PMPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime() - begun;
}

static int ascending(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

static void row(const char *name, enum pattern pattern, MPI_Datatype type, MPI_Op op) {
    if (me == 0) printf("%-36s", name);
    for (int count = 1; count <= MOST; count *= 10) {
        double ratios[TURNS], times[3];
        for (int turn = 0; turn < TURNS; turn++) {
            for (int way = 0; way < 3; way++) times[way] = seconds(way, pattern, type, op, count, 7919 * turn);
            ratios[turn] = (times[LIBRARY] - times[NO_CALL]) / (times[ACCELERATED] - times[NO_CALL]);
        }
        qsort(ratios, TURNS, sizeof *ratios, ascending);
        if (me == 0) printf(" %6.2f%s", ratios[TURNS / 2], count == MOST ? "\n" : "");
    }
}

int main(int count, char **arguments) {
    MPI_Datatype triple, loose, padded;
    MPI_Op adding, picking;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    input = calloc(MOST, 24), output = calloc(MOST, 24 * ranks);
    MPI_Op_create(add, 1, &adding), MPI_Op_create(least, 1, &picking);
    MPI_Type_contiguous(3, MPI_DOUBLE, &triple), MPI_Type_commit(&triple);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &loose);
    MPI_Type_create_resized(loose, 0, sizeof(struct padded), &padded), MPI_Type_commit(&padded);

    if (me == 0) printf("%-36s %6d %6d %6d %6d %6d %6d\n", "Elements", 1, 10, 100, 1000, 10000, MOST);
    row("Allreduce", ALLREDUCE, MPI_DOUBLE, MPI_SUM);
    row("MINLOC of DOUBLE_INT", ALLREDUCE, MPI_DOUBLE_INT, MPI_MINLOC);
    row("Own operator, three doubles", ALLREDUCE, triple, adding);
    row("Own operator, padded struct", ALLREDUCE, padded, picking);
    row("Bcast, three doubles", BROADCAST, triple, MPI_OP_NULL);
    row("Bcast, padded struct", BROADCAST, padded, MPI_OP_NULL);
    row("Allgather, three doubles", ALLGATHER, triple, MPI_OP_NULL);
    row("Allreduce, random lengths up to", ANY_ALLREDUCE, MPI_DOUBLE, MPI_SUM);
    row("Bcast, random lengths up to", ANY_BROADCAST, MPI_DOUBLE, MPI_OP_NULL);
    row("Comm_dup, Allreduce and Comm_free", NEW_COMMUNICATOR, MPI_DOUBLE, MPI_SUM);
    MPI_Finalize();
}
