/* Latency and streaming between two MPI ranks, for each size given as an argument.
 * Prints "CASE BYTES NANOSECONDS" lines, and fails if the data that arrives is wrong. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_MESSAGES = 64, MOST_BYTES = 16 << 20, DATA_TAG = 1, ACK_TAG = 2 };
static const double SECONDS = 0.02;

static int rank, peer;
static unsigned char *outgoing, *incoming;

/* A pattern runs `rounds` and returns the number that their time is divided by. */
typedef long pattern(int size, long rounds);

static long latency(int size, long rounds)
{
    for (long round = 0; round < rounds; round++) {
        if (rank == 0)
            MPI_Send(outgoing, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD);
        MPI_Recv(incoming, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(outgoing, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD);
    }
    return 2 * rounds;
}

/* As MPI bandwidth tests do, this receives a window of equal messages into one buffer. */
static long stream(int size, long rounds)
{
    MPI_Request requests[MOST_MESSAGES];
    MPI_Status statuses[MOST_MESSAGES];
    int window = size > MOST_BYTES / MOST_MESSAGES ? 1 + (MOST_BYTES - 1) / size : MOST_MESSAGES;
    for (long round = 0; round < rounds; round++) {
        for (int i = 0; i < window; i++) {
            if (rank == 1)
                MPI_Isend(outgoing, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
            else
                MPI_Irecv(incoming, size, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, statuses);
        if (rank == 1)
            MPI_Recv(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, peer, ACK_TAG, MPI_COMM_WORLD);
    }
    return window * rounds;
}

static void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static unsigned char byte_at(int index) { return (unsigned char)(1 + index % 251); }

/* Runs ever more rounds, which also warms up, until they fill most of the time. */
static void measure(const char *name, pattern *run, int size)
{
    double each = 0;
    run(size, 1);
    for (long rounds = 1; rounds > 0;) {
        memset(incoming, 0, (size_t)size);
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        long operations = run(size, rounds);
        double elapsed = MPI_Wtime() - start, growth = SECONDS / elapsed;
        each = elapsed / (double)operations;
        rounds = growth < 1.5 ? 0 : 1 + (long)((double)rounds * (growth < 30 ? growth : 30));
        MPI_Bcast(&rounds, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    }
    if (rank != 0)
        return;
    for (int i = 0; i < size; i++)
        if (incoming[i] != byte_at(i))
            fail("the bytes that arrived are not those sent");
    printf("%s %d %.1f\n", name, size, each * 1e9);
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2)
        fail("this needs exactly two ranks");
    peer = 1 - rank;

    for (int argument = 1; argument < argc; argument++) {
        char *end;
        long size = strtol(argv[argument], &end, 10);
        if (*end || size < 0 || size > 1 << 30)
            fail("each argument is a number of bytes, up to 1073741824");
        outgoing = aligned_alloc(4096, ((size_t)size | 4095) + 1);
        incoming = aligned_alloc(4096, ((size_t)size | 4095) + 1);
        if (!outgoing || !incoming)
            fail("out of memory");
        for (int i = 0; i < size; i++)
            outgoing[i] = byte_at(i);
        measure("latency", latency, (int)size);
        measure("stream", stream, (int)size);
        free(outgoing);
        free(incoming);
    }
    return MPI_Finalize();
}
