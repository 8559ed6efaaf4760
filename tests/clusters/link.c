// What `survey link COLLECTIVE BYTES` does, with MPI.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RUNS = 7 };

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments) {
    int calls = 1 + 2000000 / (atol(arguments[2]) + 10000);
    double times[RUNS];
    int rank, size;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    int block = atol(arguments[2]) / sizeof(float) / size, len = block * size;
    float *input = malloc(len * sizeof *input), *output = malloc(len * sizeof *output);
    for (int i = 0; i < len; i++) input[i] = output[i] = 1;
#define IS(name) (strcmp(arguments[1], name) == 0)
    for (int run = 0; run < RUNS; run++) {
        MPI_Barrier(world);
        double start = MPI_Wtime();
        for (int call = 0; call < calls; call++) {
            if (IS("allreduce")) MPI_Allreduce(input, output, len, MPI_FLOAT, MPI_SUM, world);
            else if (IS("reduce")) MPI_Reduce(input, output, len, MPI_FLOAT, MPI_SUM, 0, world);
            else if (IS("broadcast")) MPI_Bcast(output, len, MPI_FLOAT, 0, world);
            else if (IS("scan")) MPI_Scan(input, output, len, MPI_FLOAT, MPI_SUM, world);
            else if (IS("gather")) MPI_Gather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, 0, world);
            else if (IS("scatter")) MPI_Scatter(input, block, MPI_FLOAT, output, block, MPI_FLOAT, 0, world);
            else if (IS("allgather")) MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, world);
            else if (IS("alltoall")) MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, world);
            else if (IS("reduce-scatter-block")) MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, world);
            else abort();
        }
        times[run] = (MPI_Wtime() - start) / calls;
    }
    MPI_Allreduce(MPI_IN_PLACE, times, RUNS, MPI_DOUBLE, MPI_MAX, world);
    qsort(times, RUNS, sizeof *times, by_value);
    if (rank == 0) printf("%.6f\n", times[RUNS / 2]);
    return MPI_Finalize();
}
