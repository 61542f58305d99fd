/* Four ranks, two on each host. Each sends 3 MiB within its host and 5 MiB to the other one, so
 * that weft's counters show which transport carried which. */
#include "check.h"

enum { MIB = 1 << 20 };

static void exchange(int peer, int size)
{
    uint8_t *out = filled(size, rank), *in = blank(size);
    MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    CONSUME(in, size, peer);
    free(out);
}

/* The settings that send everything through libfabric must leave these working. */
static void shared_window(void)
{
    MPI_Comm host;
    MPI_Win window;
    void *memory;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Win_allocate_shared(1, 1, MPI_INFO_NULL, host, &memory, &window);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

int main(int argc, char **argv)
{
    start(&argc, &argv);
    CHECK(ranks == 4);
    RUN(exchange(rank ^ 1, 3 * MIB));
    RUN(exchange(rank ^ 2, 5 * MIB));
    RUN(shared_window());
    return finish();
}
