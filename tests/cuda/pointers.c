// Device pointers through the C library or, with -DMPI, through the accelerator. Rank 0 keeps its
// output on the host.
#include <assert.h>
#include <stddef.h>
#ifdef MPI
#include <mpi.h>
#else
#include <raben.h>
#endif

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *);
int cuMemAlloc_v2(int **, size_t), cuMemcpy(void *, void *, size_t);

enum { COUNT = 800001 };
static int values[COUNT];

int main(void) {
    int rank, size, *input, *output = values;
    void *context;
    assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxPushCurrent_v2(context));
#ifdef MPI
    MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
#else
    raben_comm *world;
    assert(!raben_comm_from_env(&world));
    rank = raben_comm_rank(world), size = raben_comm_size(world);
#endif
    for (int at = 0; at < COUNT; at++) values[at] = at + rank;
    assert(!cuMemAlloc_v2(&input, sizeof values) && !cuMemcpy(input, values, sizeof values));
    assert(rank == 0 || !cuMemAlloc_v2(&output, sizeof values));

#ifdef MPI
    assert(!MPI_Allreduce(input, output, COUNT, MPI_INT, MPI_MAX, MPI_COMM_WORLD));
    assert(!MPI_Allreduce(MPI_IN_PLACE, output, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    MPI_Finalize();
#else
    raben_request *request;
    assert(!raben_comm_set_cuda(world, true, rank > 0, NULL));
    assert(!raben_allreduce(world, input, output, COUNT, RABEN_I32, RABEN_MAX, &request));
    assert(!raben_wait(request));
    assert(!raben_allreduce(world, output, output, COUNT, RABEN_I32, RABEN_SUM, NULL));
    assert(!raben_comm_close(world));
#endif
    assert(rank == 0 || !cuMemcpy(values, output, sizeof values));
    for (int at = 0; at < COUNT; at++) assert(values[at] == size * (at + size - 1));
}
