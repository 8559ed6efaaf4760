// Calls that the accelerator must leave to the library. Each case prints its sum.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <unistd.h>

static int sum(MPI_Comm comm) {
    int total = 1;
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm);
    return total;
}

int main(int count, char **arguments) {
    MPI_Comm parent, comm, copy;
    MPI_Request request;
    int me, total = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_get_parent(&parent);
    if (strcmp(arguments[1], "spawn") == 0) {
        // The child is started without the accelerator.
        int is_child = parent != MPI_COMM_NULL;
        if (!is_child) MPI_Comm_spawn(arguments[0], arguments + 1, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &parent, MPI_ERRCODES_IGNORE);
        MPI_Intercomm_merge(parent, is_child, &comm);
        total = sum(comm), me += is_child;
        MPI_Comm_free(&comm), MPI_Comm_disconnect(&parent);
    } else if (strcmp(arguments[1], "idup") == 0) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        if (me == 0) MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
        total = sum(comm);
        if (me != 0) MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (strcmp(arguments[1], "turns") == 0) {
        double rounded = sum(MPI_COMM_WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &rounded, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        total = rounded;
    } else if (strcmp(arguments[1], "many") == 0) {
        for (int round = 0; round < 300; round++) MPI_Comm_dup(MPI_COMM_WORLD, &comm), total = sum(comm);
        if (dup(0) >= FD_SETSIZE) abort();
    } else {
        // Under a limit of 4 GiB, half must be left.
        for (int round = 0; round < 20; round++) MPI_Comm_dup(MPI_COMM_WORLD, &comm), total = sum(comm);
        if (mmap(NULL, 2UL << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) abort();
    }
    if (me == 0) printf("sum %d\n", total);
    return MPI_Finalize();
}
