/* One-sided MPI calls under each kind of synchronisation, with every result checked. */
#include "check.h"

/* Before 4.1.5, Open MPI follows a null handle when a rank on one host swaps in its own window. */
#if defined OPEN_MPI && OMPI_MAJOR_VERSION == 4 && OMPI_RELEASE_VERSION < 5
#define CAN_SWAP_OWN_MEMORY 0
#else
#define CAN_SWAP_OWN_MEMORY 1
#endif

enum { LARGEST = 4 << 20, CELLS = 1000, ROUNDS = 50 };
enum synchronisation { FENCE, PSCW, LOCK };

static enum synchronisation mode;
static MPI_Win window;
static MPI_Group everyone;
static uint8_t *memory;

/* Opens an epoch in which any rank may reach any other. Earlier local stores are visible in it. */
static void open_epoch(void)
{
    if (mode == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    } else if (mode == PSCW) {
        MPI_Win_post(everyone, 0, window);
        MPI_Win_start(everyone, 0, window);
    } else {
        MPI_Barrier(WORLD);
        for (int target = 0; target < ranks; target++)
            MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
    }
}

/* Ends the epoch. Every rank's operations on this one have then taken effect. */
static void close_epoch(void)
{
    if (mode == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else if (mode == PSCW) {
        MPI_Win_complete(window);
        MPI_Win_wait(window);
    } else {
        for (int target = 0; target < ranks; target++)
            MPI_Win_unlock(target, window);
        MPI_Barrier(WORLD);
    }
}

static void put_and_get(int size)
{
    enum { OFFSET = 3 };
    uint8_t *out = filled(size, size + rank), *in = blank(size);
    memset(memory, UNTOUCHED, OFFSET + size + GUARD_BYTES);
    open_epoch();
    MPI_Put(out, size, MPI_BYTE, next, OFFSET, size, MPI_BYTE, window);
    close_epoch();
    CHECK(holds(memory + OFFSET, size, size + previous));
    CHECK(memory[OFFSET - 1] == UNTOUCHED && guard_is_intact(memory + OFFSET, size));

    fill(memory + OFFSET, size, ~rank);
    open_epoch();
    MPI_Get(in, size, MPI_BYTE, previous, OFFSET, size, MPI_BYTE, window);
    close_epoch();
    CONSUME(in, size, ~previous);
    free(out);
}

static void accumulate_loses_no_term(int count)
{
    int64_t *cells = memset(memory, 0, CELLS * sizeof *cells), terms[CELLS];
    for (int i = 0; i < count; i++)
        terms[i] = i + rank;
    open_epoch();
    for (int target = 0; target < ranks; target++)
        MPI_Accumulate(terms, count, MPI_INT64_T, target, 0, count, MPI_INT64_T, MPI_SUM, window);
    close_epoch();
    for (int i = 0; i < CELLS; i++)
        CHECK(cells[i] == (i < count ? i * ranks + ranks * (ranks - 1) / 2 : 0));
}

static void fetch_and_add_gives_each_ticket_once(void)
{
    int64_t *counter = memset(memory, 0, sizeof *counter), one = 1, tickets[ROUNDS];
    open_epoch();
    for (int i = 0; i < ROUNDS; i++)
        MPI_Fetch_and_op(&one, &tickets[i], MPI_INT64_T, 0, 0, MPI_SUM, window);
    close_epoch();

    int total = ranks * ROUNDS, *drawn = calloc(total, sizeof *drawn);
    CHECK(*counter == (rank == 0 ? total : 0));
    for (int i = 0; i < ROUNDS; i++) {
        CHECK(tickets[i] >= 0 && tickets[i] < total);
        drawn[tickets[i]]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, drawn, total, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < total; i++)
        CHECK(drawn[i] == 1);
    free(drawn);
}

static void compare_and_swap_has_one_winner(int target)
{
    int64_t *owner = memset(memory, 0, sizeof *owner), nobody = 0, me = rank + 1, before = -1;
    int competes = rank != target || CAN_SWAP_OWN_MEMORY;
    open_epoch();
    if (competes)
        MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, target, 0, window);
    close_epoch();
    int64_t winner = *owner;
    MPI_Bcast(&winner, 1, MPI_INT64_T, target, WORLD);
    CHECK(winner >= 1 && winner <= ranks);
    CHECK(!competes || before == (winner == me ? nobody : winner));
}

static void exclusive_lock_guards_a_read_and_write(void)
{
    int64_t *counter = memset(memory, 0, sizeof *counter), value;
    MPI_Barrier(WORLD);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    CHECK(*counter == (rank == 0 ? ranks * ROUNDS : 0));
}

static void run_all(enum synchronisation chosen)
{
    mode = chosen;
    for (int size = 1; size <= LARGEST; size *= 4)
        put_and_get(size);
    RUN(accumulate_loses_no_term(1));
    RUN(accumulate_loses_no_term(CELLS));
    RUN(fetch_and_add_gives_each_ticket_once());
    for (int target = 0; target < ranks; target++)
        RUN(compare_and_swap_has_one_winner(target));
}

int main(int argc, char **argv)
{
    start(&argc, &argv);
    MPI_Comm_group(WORLD, &everyone);

    /* Without these hints MPICH sends atomics as messages. */
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "disable_shm_accumulate", "true");
    MPI_Info_set(hints, "which_accumulate_ops", "sum,cswap");

    /* A window from MPI_Win_allocate would bypass the provider on one host. */
    memory = blank(2 * LARGEST);
    MPI_Win_create(memory, 2 * LARGEST, 1, hints, WORLD, &window);
    MPI_Info_free(&hints);

    RUN(run_all(FENCE));
    RUN(run_all(PSCW));
    RUN(run_all(LOCK));
    RUN(exclusive_lock_guards_a_read_and_write());

    MPI_Win_free(&window);
    MPI_Group_free(&everyone);
    free(memory);
    return finish();
}
