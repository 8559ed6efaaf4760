// The contestant for raben's C library.
#include "harness.h"
#include <raben.h>
#include <stdio.h>
#include <stdlib.h>

static int me, next, last, ranks;
static int64_t counts[256];

static void check(raben_status status) {
    if (status != RABEN_OK) fprintf(stderr, "%s\n", raben_error_message()), exit(2);
}

static raben_status make(raben_comm *world, const struct call *call) {
    raben_type type = (raben_type[]){RABEN_F32, RABEN_F64, RABEN_I32, RABEN_U8}[call->kind];
    raben_op op = call->kind == I32_MAX ? RABEN_MAX : RABEN_SUM;
    void *in = call->input, *out = call->output;
    int64_t n = call->count, bytes = n * (int[]){4, 8, 4, 1}[call->kind];
    raben_request *sending, *receiving;
    int root = call->root;
    if (counts[0] != n)
        for (int rank = 0; rank < ranks; rank++) counts[rank] = n;
    switch (call->collective) {
    case ALLREDUCE: return raben_allreduce(world, in, out, n, type, op, NULL);
    case REDUCE: return raben_reduce(world, in, out, n, type, op, root, NULL);
    case BARRIER: return raben_barrier(world, NULL);
    case BROADCAST: return raben_broadcast(world, out, out, n, type, root, NULL);
    case SCAN: return raben_scan(world, in, out, n, type, op, NULL);
    case EXSCAN: return raben_exscan(world, in, out, n, type, op, NULL);
    case GATHER: return raben_gather(world, in, out, n, type, root, NULL);
    case GATHERV: return raben_gatherv(world, in, out, n, counts, NULL, type, root, NULL);
    case SCATTER: return raben_scatter(world, in, out, n, type, root, NULL);
    case SCATTERV: return raben_scatterv(world, in, out, counts, NULL, n, type, root, NULL);
    case ALLGATHER: return raben_allgather(world, in, out, n, type, NULL);
    case ALLGATHERV: return raben_allgatherv(world, in, out, counts, NULL, type, NULL);
    case ALLTOALL: return raben_alltoall(world, in, out, n, type, NULL);
    case ALLTOALLV: return raben_alltoallv(world, in, out, counts, NULL, counts, NULL, type, NULL);
    case REDUCE_SCATTER_BLOCK: return raben_reduce_scatter_block(world, in, out, n, type, op, NULL);
    case REDUCE_SCATTER: return raben_reduce_scatter(world, in, out, counts, NULL, type, op, NULL);
    case SEND:
        if (root == me) return raben_send(world, in, bytes, next, 0, NULL);
        return root == last ? raben_receive(world, out, bytes, last, 0, NULL, NULL) : RABEN_OK;
    case SENDRECV: return raben_sendrecv(world, in, bytes, next, out, bytes, last, 0, NULL, NULL);
    case DUPLICATE:
        check(raben_comm_duplicate(world, &world));
        check(raben_allreduce(world, in, out, n, type, op, NULL));
        return raben_comm_free(world), RABEN_OK;
    default:
        check(raben_receive(world, out, bytes, last, 0, NULL, &receiving));
        check(raben_send(world, in, bytes, next, 0, &sending));
        check(raben_wait(receiving));
        return raben_wait(sending);
    }
}

static void run(void *world, const struct call *call) { check(make(world, call)); }

int main(void) {
    raben_comm *world;
    check(raben_comm_from_env(&world));
    me = raben_comm_rank(world), ranks = raben_comm_size(world);
    next = (me + 1) % ranks, last = (me + ranks - 1) % ranks;
    harness(me, ranks, world, run);
    raben_comm_free(world);
}
