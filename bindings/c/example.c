// Estimates pi, and finds which rank had the largest share of it.
//
//   bindings/c/install ~/.local
//   cc bindings/c/example.c $(PKG_CONFIG_PATH=~/.local/lib/pkgconfig pkg-config --cflags --libs raben)
//   LD_LIBRARY_PATH=~/.local/lib raben run -n 4 ./a.out
#include <raben.h>
#include <stdio.h>
#include <stdlib.h>

struct share {
    double area;
    int rank;
};

static void keep_larger(const void *left, void *right, int64_t count, void *context) {
    (void)context;
    const struct share *lower = left;
    struct share *higher = right;
    for (int64_t i = 0; i < count; i++)
        if (lower[i].area >= higher[i].area) higher[i] = lower[i];
}

static void check(raben_status status) {
    if (status != RABEN_OK) fprintf(stderr, "%s\n", raben_error_message()), exit(1);
}

int main(void) {
    raben_comm *world;
    check(raben_comm_from_env(&world));
    int rank = raben_comm_rank(world), size = raben_comm_size(world), strips = 1000000;

    struct share own = {0, rank}, largest;
    for (int strip = rank; strip < strips; strip += size) {
        double x = (strip + 0.5) / strips;
        own.area += 4 / (1 + x * x) / strips;
    }

    // The sum goes on while the second call is made.
    double pi;
    raben_request *sum;
    raben_op larger;
    check(raben_allreduce(world, &own.area, &pi, 1, RABEN_F64, RABEN_SUM, &sum));
    check(raben_op_create(keep_larger, NULL, &larger));
    check(raben_reduce(world, &own, &largest, 1, raben_type_of_size(sizeof own), larger, 0, NULL));
    check(raben_wait(sum));

    if (rank == 0) printf("pi is %.9f, and rank %d had the most of it\n", pi, largest.rank);
    check(raben_comm_close(world));
}
