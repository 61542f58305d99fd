/* Leaves rank 1 with one failed receive and seven unexpected messages until the job is ended. */
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv)
{
    char bytes[2] = {0};
    start(&argc, &argv);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int tag = 0; rank == 0 && tag < 8; tag++)
        MPI_Send(bytes, 2, MPI_BYTE, 1, tag, WORLD);
    if (rank == 1)
        CHECK(MPI_Recv(bytes, 1, MPI_BYTE, 0, 7, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    for (;;)
        pause();
}
