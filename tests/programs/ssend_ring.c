/* Every rank sends synchronously before it receives, so no buffering can end the wait. */
#include "case.h"

int main(int argc, char **argv)
{
    start(&argc, &argv);
    MPI_Ssend(out, 1, MPI_INT, right, 0, MPI_COMM_WORLD);
    MPI_Recv(in, 1, MPI_INT, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
