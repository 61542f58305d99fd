/* An ordinary MPI program: two ranks bounce messages and report latency and bandwidth. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST = 4 << 20 };

/* Returns the mean one-way time in seconds. Rank 1 returns what it is sent. */
static double bounce(int rank, char *out, char *in, int size, int rounds)
{
    double start = MPI_Wtime();
    for (int i = 0; i < rounds; i++) {
        if (rank == 0) {
            MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(in, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else if (rank == 1) {
            MPI_Recv(in, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(in, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
    }
    return (MPI_Wtime() - start) / rounds / 2;
}

int main(int argc, char **argv)
{
    static const int sizes[] = {8, 256, 4 << 10, 64 << 10, 1 << 20, LARGEST};
    static char out[LARGEST], in[LARGEST];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    if (rank == 0)
        printf("%10s %14s %16s\n", "bytes", "one way (us)", "bandwidth (MB/s)");
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        int size = sizes[i], rounds = size <= 4 << 10 ? 20000 : (1 << 29) / size;
        for (int byte = 0; byte < size; byte++)
            out[byte] = (char)rand();
        bounce(rank, out, in, size, rounds / 10); /* Connects, and warms the caches. */
        double seconds = bounce(rank, out, in, size, rounds);
        if (rank != 0)
            continue;
        if (memcmp(out, in, size) != 0) {
            fprintf(stderr, "the %d-byte message came back changed\n", size);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
        printf("%10d %14.2f %16.0f\n", size, seconds * 1e6, size / seconds / 1e6);
    }
    fflush(stdout);
    MPI_Finalize();
    return 0;
}
