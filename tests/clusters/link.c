// What `survey link` does, with MPI.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LEN = 8 << 20, RUNS = 7 };

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(void) {
    static float input[LEN], output[LEN];
    double times[RUNS];
    int rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < LEN; i++) input[i] = 1;
    for (int run = 0; run < RUNS; run++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        MPI_Allreduce(input, output, LEN, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        times[run] = MPI_Wtime() - start;
        for (int i = 0; i < LEN; i++)
            if (output[i] != size) abort();
    }
    MPI_Allreduce(MPI_IN_PLACE, times, RUNS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(times, RUNS, sizeof *times, by_value);
    if (rank == 0) printf("%.4f\n", times[RUNS / 2]);
    return MPI_Finalize();
}
