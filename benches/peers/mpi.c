// The contestant for any MPI library.
#include "harness.h"
#include <mpi.h>

static int me, next, last, ranks, counts[256], starts[256];

static void run(void *state, const struct call *call) {
    (void)state;
    MPI_Datatype type = (MPI_Datatype[]){MPI_FLOAT, MPI_DOUBLE, MPI_INT, MPI_UINT8_T, MPI_2INT}[call->kind];
    MPI_Op op = call->kind == I32_MAX ? MPI_MAX : call->kind == I32_MAX_LOC ? MPI_MAXLOC : MPI_SUM;
    MPI_Comm world = MPI_COMM_WORLD;
    void *in = call->input, *out = call->output;
    int n = call->count, root = call->root;
    MPI_Request halves[2];
    if (counts[0] != n)
        for (int rank = 0; rank < ranks; rank++) counts[rank] = n, starts[rank] = rank * n;
    switch (call->collective) {
    case ALLREDUCE: MPI_Allreduce(in, out, n, type, op, world); break;
    case REDUCE: MPI_Reduce(in, out, n, type, op, root, world); break;
    case BARRIER: MPI_Barrier(world); break;
    case BROADCAST: MPI_Bcast(out, n, type, root, world); break;
    case SCAN: MPI_Scan(in, out, n, type, op, world); break;
    case EXSCAN: MPI_Exscan(in, out, n, type, op, world); break;
    case GATHER: MPI_Gather(in, n, type, out, n, type, root, world); break;
    case GATHERV: MPI_Gatherv(in, n, type, out, counts, starts, type, root, world); break;
    case SCATTER: MPI_Scatter(in, n, type, out, n, type, root, world); break;
    case SCATTERV: MPI_Scatterv(in, counts, starts, type, out, n, type, root, world); break;
    case ALLGATHER: MPI_Allgather(in, n, type, out, n, type, world); break;
    case ALLGATHERV: MPI_Allgatherv(in, n, type, out, counts, starts, type, world); break;
    case ALLTOALL: MPI_Alltoall(in, n, type, out, n, type, world); break;
    case ALLTOALLV: MPI_Alltoallv(in, counts, starts, type, out, counts, starts, type, world); break;
    case REDUCE_SCATTER_BLOCK: MPI_Reduce_scatter_block(in, out, n, type, op, world); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter(in, out, counts, type, op, world); break;
    case SEND:
        if (root == me) MPI_Send(in, n, type, next, 0, world);
        if (root == last) MPI_Recv(out, n, type, last, 0, world, MPI_STATUS_IGNORE);
        break;
    case SENDRECV: MPI_Sendrecv(in, n, type, next, 0, out, n, type, last, 0, world, MPI_STATUS_IGNORE); break;
    case EXCHANGE:
        MPI_Irecv(out, n, type, last, 0, world, &halves[0]);
        MPI_Isend(in, n, type, next, 0, world, &halves[1]);
        MPI_Waitall(2, halves, MPI_STATUSES_IGNORE);
        break;
    case DUPLICATE:
        MPI_Comm_dup(MPI_COMM_WORLD, &world);
        MPI_Allreduce(in, out, n, type, op, world);
        MPI_Comm_free(&world);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (me + 1) % ranks, last = (me + ranks - 1) % ranks;
    harness(me, ranks, NULL, run);
    MPI_Finalize();
}
