// Every function, on three ranks: with nothing, with bad arguments, and for real.
#include <raben.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(truth) \
    if (!(truth)) fprintf(stderr, "line %d, after: %s\n", __LINE__, raben_error_message()), exit(1)
// Makes a call that ends in `request`, blocking or not.
#define MAKE(call) EXPECT((call) == RABEN_OK && (!request || raben_wait(*request) == RABEN_OK))
#define HOLDS(buffer, ...) EXPECT(!memcmp(buffer, (int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__})))

static raben_comm *world;
static raben_graph *ring;
static int me, previous;

static void with_count(int64_t n, raben_status expected, raben_request **request) {
    int64_t each[] = {n, n, n};
    raben_type t = RABEN_I32;
#define ENDS(call) EXPECT((call) == expected && (!request || raben_wait(*request) == RABEN_OK))
    ENDS(raben_allreduce(world, NULL, NULL, n, t, RABEN_SUM, request));
    ENDS(raben_reduce(world, NULL, NULL, n, t, RABEN_SUM, 1, request));
    ENDS(raben_broadcast(world, NULL, NULL, n, t, 1, request));
    ENDS(raben_scan(world, NULL, NULL, n, t, RABEN_SUM, request));
    ENDS(raben_exscan(world, NULL, NULL, n, t, RABEN_SUM, request));
    ENDS(raben_gather(world, NULL, NULL, n, t, 1, request));
    ENDS(raben_gatherv(world, NULL, NULL, n, each, NULL, t, 1, request));
    ENDS(raben_scatter(world, NULL, NULL, n, t, 1, request));
    ENDS(raben_scatterv(world, NULL, NULL, each, NULL, n, t, 1, request));
    ENDS(raben_allgather(world, NULL, NULL, n, t, request));
    ENDS(raben_allgatherv(world, NULL, NULL, (int64_t[]){0, 0, 0}, each, t, request));
    ENDS(raben_alltoall(world, NULL, NULL, n, t, request));
    ENDS(raben_alltoallv(world, NULL, NULL, each, NULL, each, NULL, t, request));
    ENDS(raben_reduce_scatter_block(world, NULL, NULL, n, t, RABEN_SUM, request));
    ENDS(raben_reduce_scatter(world, NULL, NULL, each, NULL, t, RABEN_SUM, request));
    ENDS(raben_neighbor_allgather(world, NULL, NULL, n, t, ring, request));
    ENDS(raben_neighbor_allgatherv(world, NULL, NULL, 0, (int64_t[]){0}, each, t, ring, request));
    ENDS(raben_neighbor_alltoall(world, NULL, NULL, n, t, ring, request));
    ENDS(raben_neighbor_alltoallv(world, NULL, NULL, each, NULL, each, NULL, t, ring, request));
}

static void for_real(raben_request **request) {
    int in[] = {me + 1, me + 11, me + 21}, out[4] = {0}, all[] = {-1, -1, -1, -1};
    int64_t ones[] = {1, 1, 1}, backwards[] = {3, 1, 0}, len = 0;
    raben_type t = RABEN_I32;
    MAKE(raben_barrier(world, request));
    MAKE(raben_allreduce(world, in, out, 3, t, RABEN_SUM, request)); HOLDS(out, 6, 36, 66);
    MAKE(raben_reduce(world, in, me == 2 ? out : NULL, 1, t, RABEN_MAX, 2, request)); HOLDS(out, me == 2 ? 3 : 6);
    MAKE(raben_broadcast(world, out, out, 1, t, 2, request)); HOLDS(out, 3);
    MAKE(raben_scan(world, in, out, 1, t, RABEN_PRODUCT, request)); HOLDS(out, me == 2 ? 6 : me + 1);
    MAKE(raben_exscan(world, in, out, 1, t, RABEN_SUM, request)); HOLDS(out, me == 2 ? 3 : 1);
    MAKE(raben_gather(world, in, out, 1, t, 0, request)); if (me == 0) HOLDS(out, 1, 2, 3);
    MAKE(raben_gatherv(world, in, all, 1, ones, backwards, t, 0, request)); if (me == 0) HOLDS(all, 3, 2, -1, 1);
    MAKE(raben_scatterv(world, all, out, ones, backwards, 1, t, 0, request)); HOLDS(out, me + 1);
    MAKE(raben_scatter(world, in, out, 1, t, 1, request)); HOLDS(out, 2 + 10 * me);
    MAKE(raben_allgather(world, in, out, 1, t, request)); HOLDS(out, 1, 2, 3);
    all[backwards[me]] = me + 7;
    MAKE(raben_allgatherv(world, all, all, ones, backwards, t, request)); HOLDS(all, 9, 8, -1, 7);
    MAKE(raben_alltoall(world, in, out, 1, t, request)); HOLDS(out, 1 + 10 * me, 2 + 10 * me, 3 + 10 * me);
    MAKE(raben_alltoallv(world, in, all, ones, NULL, ones, backwards, t, request)); HOLDS(all, 3 + 10 * me);
    MAKE(raben_reduce_scatter_block(world, in, out, 1, t, RABEN_SUM, request)); HOLDS(out, 6 + 30 * me);
    MAKE(raben_reduce_scatter(world, in, out, (int64_t[]){0, 3, 0}, NULL, t, RABEN_MIN, request)); if (me == 1) HOLDS(out, 1, 11, 21);
    // The same arrays, with other numbers in them.
    MAKE(raben_allgatherv(world, in, all, ones, backwards, t, request)); HOLDS(all, 3, 2);
    backwards[2] = 2, backwards[1] = 0;
    MAKE(raben_allgatherv(world, in, all, ones, backwards, t, request)); HOLDS(all, 2, 2, 3, 1);
    ones[1] = 2;
    MAKE(raben_allgatherv(world, in, all, ones, backwards, t, request)); HOLDS(all, 2, 12, 3, 1);
    MAKE(raben_allgatherv(world, in, all, ones, NULL, t, request)); HOLDS(all, 1, 2, 12, 3);
    MAKE(raben_neighbor_allgather(world, in, out, 2, t, ring, request)); HOLDS(out, previous + 1, previous + 11);
    MAKE(raben_neighbor_alltoall(world, in + 2, out, 1, t, ring, request)); HOLDS(out, previous + 21);
    MAKE(raben_allreduce(world, (int[]){me % 2, me}, out, 1, t, RABEN_MIN_LOC, request)); HOLDS(out, 0, 0);
    MAKE(raben_send(world, in, 4, (me + 1) % 3, 5, request));
    MAKE(raben_receive(world, out, sizeof out, previous, 5, &len, request)); HOLDS(out, previous + 1);
    EXPECT(len == 4);
    MAKE(raben_sendrecv(world, in + 1, 8, (me + 1) % 3, out, sizeof out, previous, 5, &len, request));
    HOLDS(out, previous + 11, previous + 21);
    EXPECT(len == 8 && raben_sendrecv(world, in, 8, me, in + 1, 8, me, 5, NULL, request) == RABEN_ERR_ARGUMENT);
}

int main(void) {
    raben_request *request;
    raben_comm *other;
    int values[2] = {0};
    EXPECT(raben_comm_from_env(&world) == RABEN_OK && raben_comm_size(world) == 3);
    me = raben_comm_rank(world), previous = (me + 2) % 3;
    EXPECT(raben_graph_create(world, &previous, 1, (int[]){(me + 1) % 3}, 1, &ring) == RABEN_OK);
    for (int started = 0; started < 2; started++) {
        with_count(0, RABEN_OK, started ? &request : NULL);
        with_count(-1, RABEN_ERR_ARGUMENT, started ? &request : NULL);
        for_real(started ? &request : NULL);
    }

#define REFUSED(call, text) EXPECT((call) == RABEN_ERR_ARGUMENT && strstr(raben_error_message(), text))
    REFUSED(raben_broadcast(world, values, values, 1, RABEN_I32, 3, NULL), "root 3 is out of range");
    REFUSED(raben_allreduce(world, NULL, values, 1, RABEN_I32, RABEN_SUM, NULL), "input pointer is null");
    REFUSED(raben_allreduce(world, values, values, INT64_MAX, RABEN_I32, RABEN_SUM, NULL), "overflows");
    REFUSED(raben_allreduce(world, values, values + 1, 2, RABEN_I32, RABEN_SUM, NULL), "overlap");
    REFUSED(raben_allreduce(world, values, values, 1, RABEN_F32, RABEN_BIT_OR, NULL), "not an operator on f32");
    REFUSED(raben_allreduce(world, values, values, 1, RABEN_SUM, RABEN_F32, NULL), "not a type");
    REFUSED(raben_barrier(NULL, NULL), "comm pointer is null");

    // One rank's mistake is an error on the others too, and they can all go on.
    raben_status status = raben_allreduce(world, values, values, me == 1 ? -1 : 1, RABEN_I32, RABEN_SUM, NULL);
    EXPECT(status == (me == 1 ? RABEN_ERR_ARGUMENT : RABEN_ERR_DISAGREEMENT));
    bool flag = me != 2;
    EXPECT(raben_comm_agree(world, &flag) == RABEN_OK && !flag);
    EXPECT(raben_comm_shrink(world, &other) == RABEN_OK);
    raben_graph_free(ring), raben_comm_free(world);
    EXPECT(raben_comm_split(other, me == 0, -me, &world) == RABEN_OK && raben_comm_rank(world) == (me == 1));
    EXPECT(raben_comm_member(world, me == 1) == me && raben_comm_member(world, 2) == -1);
    raben_comm_free(world);
    if (me == 2) return 0;
    EXPECT(raben_barrier(other, NULL) == RABEN_ERR_RANK_LOST && raben_error_rank() == 2);
    raben_comm_free(other);
}
