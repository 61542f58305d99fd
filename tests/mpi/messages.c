/* Point-to-point and collective MPI calls, with every byte checked. */
#include "check.h"

enum { LARGEST = 64 << 20 };

/* Sizes that travel inline, eagerly and by rendezvous. */
static const int kinds[] = {0, 8, 3000, 40000, 1 << 20};

static int bytes_in(const MPI_Status *status)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

/* Passes a message round the ring, to a receive posted before or after it arrives. */
static void pass_round(int size, int receive_first)
{
    uint8_t *out = filled(size, size + rank), *in = blank(size);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (receive_first) {
        MPI_Irecv(in, size, MPI_BYTE, previous, 1, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        MPI_Isend(out, size, MPI_BYTE, next, 1, WORLD, &requests[1]);
    } else {
        MPI_Isend(out, size, MPI_BYTE, next, 1, WORLD, &requests[1]);
        MPI_Barrier(WORLD);
        MPI_Irecv(in, size, MPI_BYTE, previous, 1, WORLD, &requests[0]);
    }
    MPI_Waitall(2, requests, statuses);
    CHECK(bytes_in(&statuses[0]) == size);
    CONSUME(in, size, size + previous);
    CONSUME(out, size, size + rank);
}

static void every_size(void)
{
    for (int size = 1; size <= 1 << 20; size *= 2)
        for (int near = size - 1; near <= size + 1; near++)
            for (int receive_first = 0; receive_first < 2; receive_first++)
                pass_round(near, receive_first);
    pass_round((8 << 20) + 3, 0);
    pass_round(LARGEST, 1);
}

/* Large and small messages from one sender must not overtake each other. */
static void wildcards_keep_each_senders_order(void)
{
    enum { EACH = 20, ROOM = 1 << 20 };
    if (rank != 0) {
        MPI_Request requests[EACH];
        uint8_t *out[EACH];
        for (int i = 0; i < EACH; i++) {
            int size = kinds[i % COUNT(kinds)];
            out[i] = filled(size, rank * EACH + i);
            MPI_Isend(out[i], size, MPI_BYTE, 0, i, WORLD, &requests[i]);
        }
        for (int i = 0; i < EACH; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            free(out[i]);
        }
        return;
    }
    int *seen = calloc(ranks, sizeof *seen);
    for (int left = (ranks - 1) * EACH; left > 0; left--) {
        uint8_t *in = blank(ROOM);
        MPI_Status status;
        MPI_Recv(in, ROOM, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        int i = seen[status.MPI_SOURCE]++, size = kinds[i % COUNT(kinds)];
        CHECK(status.MPI_TAG == i && bytes_in(&status) == size);
        CONSUME(in, size, status.MPI_SOURCE * EACH + i);
    }
    free(seen);
}

static void unexpected_messages_match_in_any_order(void)
{
    enum { MANY = 1000 };
    static int out[MANY];
    static MPI_Request requests[MANY];
    for (int tag = 0; tag < MANY; tag++) {
        out[tag] = tag * ranks + rank;
        MPI_Isend(&out[tag], 1, MPI_INT, next, tag, WORLD, &requests[tag]);
    }
    for (int tag = MANY - 1; tag >= 0; tag--) {
        int in = -1;
        MPI_Recv(&in, 1, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(in == tag * ranks + previous);
    }
    for (int tag = 0; tag < MANY; tag++)
        MPI_Wait(&requests[tag], MPI_STATUS_IGNORE);
}

static void probes_find_and_claim(int size)
{
    uint8_t *first = filled(size, rank), *second = filled(size, ranks + rank);
    MPI_Request requests[2];
    MPI_Status status;
    MPI_Message claimed;
    int found;
    MPI_Isend(first, size, MPI_BYTE, next, 5, WORLD, &requests[0]);
    MPI_Isend(second, size, MPI_BYTE, next, 5, WORLD, &requests[1]);

    MPI_Probe(MPI_ANY_SOURCE, 5, WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && bytes_in(&status) == size);
    MPI_Iprobe(MPI_ANY_SOURCE, 6, WORLD, &found, &status);
    CHECK(!found);

    /* The claim hides the first message, so a plain receive gets the second. */
    MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &claimed, &status);
    CHECK(status.MPI_TAG == 5 && bytes_in(&status) == size);
    uint8_t *in = blank(size);
    MPI_Recv(in, size, MPI_BYTE, previous, 5, WORLD, &status);
    CONSUME(in, size, ranks + previous);
    in = blank(size);
    MPI_Mrecv(in, size, MPI_BYTE, &claimed, &status);
    CONSUME(in, size, previous);

    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    free(first);
    free(second);
}

static void synchronous_send_waits_for_the_receive(int size)
{
    uint8_t *out = filled(size, rank), *in = blank(size);
    MPI_Request request;
    int done;
    MPI_Issend(out, size, MPI_BYTE, next, 7, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(in, size, MPI_BYTE, previous, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CONSUME(in, size, previous);
    free(out);
}

static void cancelled_receive_takes_nothing(void)
{
    int untouched = -1, in = -1, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&untouched, 1, MPI_INT, previous, 8, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 8, &in, 1, MPI_INT, previous, 8, WORLD, &status);
    CHECK(in == previous && untouched == -1);
}

static void truncation_is_an_error_and_stays_in_the_buffer(int size)
{
    uint8_t *out = filled(size, rank), *in = blank(size / 2);
    MPI_Request request;
    int class;
    MPI_Isend(out, size, MPI_BYTE, next, 9, WORLD, &request);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int error = MPI_Recv(in, size / 2, MPI_BYTE, previous, 9, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Error_class(error, &class);
    CHECK(class == MPI_ERR_TRUNCATE && guard_is_intact(in, size / 2));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(in);
    free(out);
}

static void collectives(int size)
{
    for (int root = 0; root < ranks; root++) {
        uint8_t *buffer = rank == root ? filled(size, root) : blank(size);
        MPI_Bcast(buffer, size, MPI_BYTE, root, WORLD);
        CONSUME(buffer, size, root);
    }

    size_t block = size;
    uint8_t *out = blank(block * ranks), *in = blank(block * ranks);
    for (int peer = 0; peer < ranks; peer++)
        fill(out + peer * block, block, rank * ranks + peer);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(holds(in + peer * block, block, peer * ranks + rank));
    MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(holds(in + peer * block, block, peer * ranks));

    int count = size / sizeof(int), *terms = (int *)out, *sums = (int *)in;
    for (int i = 0; i < count; i++)
        terms[i] = i + rank;
    MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < count; i++)
        CHECK(sums[i] == i * ranks + ranks * (ranks - 1) / 2);
    free(out);
    free(in);
}

int main(int argc, char **argv)
{
    start(&argc, &argv);
    RUN(every_size());
    RUN(wildcards_keep_each_senders_order());
    RUN(unexpected_messages_match_in_any_order());
    RUN(cancelled_receive_takes_nothing());
    for (int i = 0; i < COUNT(kinds); i++) {
        RUN(probes_find_and_claim(kinds[i]));
        RUN(synchronous_send_waits_for_the_receive(kinds[i]));
        RUN(collectives(kinds[i]));
    }
    for (int i = 1; i < COUNT(kinds); i++)
        RUN(truncation_is_an_error_and_stays_in_the_buffer(kinds[i]));
    return finish();
}
