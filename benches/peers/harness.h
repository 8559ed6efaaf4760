// The one timing loop, which every library under comparison is linked with.
#include <stddef.h>

enum collective {
    ALLREDUCE, REDUCE, BARRIER, BROADCAST, SCAN, EXSCAN, GATHER, GATHERV, SCATTER, SCATTERV,
    ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER,
    // The root sends to the next rank, or every rank does: in one call, or by starting both halves.
    SEND, SENDRECV, EXCHANGE,
    // An allreduce on a communicator that is made for it, and freed.
    DUPLICATE
};

enum kind { F32_SUM, F64_SUM, I32_MAX, U8_SUM, I32_MAX_LOC };

// `count` is the elements in the vector or in each block. A broadcast has only an output.
struct call {
    int collective, kind, root;
    size_t count;
    void *input, *output;
};

typedef void (*contestant)(void *state, const struct call *call);

// Times a case for each order that it reads, through the pipes that the environment names.
void harness(int rank, int ranks, void *state, contestant run);
