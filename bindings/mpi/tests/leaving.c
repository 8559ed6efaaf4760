// Rank 0 goes to its end without calls that the others make. They must get errors, and not wait.
#include <mpi.h>

int main(int count, char **arguments) {
    MPI_Comm comms[3];
    int me, value = 1;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    for (int at = 0; at < 3; at++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[at]), MPI_Comm_set_errhandler(comms[at], MPI_ERRORS_RETURN);
        MPI_Barrier(comms[at]);
    }
    if (me == 0) MPI_Comm_free(&comms[0]), MPI_Allreduce(MPI_IN_PLACE, &value, 0, MPI_INT, MPI_SUM, comms[1]);
    for (int at = 0; at < 3 && me != 0; at++)
        if (MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comms[at]) == MPI_SUCCESS) return 1;
    return MPI_Finalize();
}
