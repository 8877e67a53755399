/* Three ranks. Rank 0 waits in MPI_Finalize. It holds a message on a communicator that it has
   freed, and a wildcard receive that has matched a large message whose sender has gone quiet.
   Rank 2 waits in MPI_Comm_dup, which the others never call. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { LARGE = 1000000 };
static int rank, data[LARGE];

int main(int argc, char **argv)
{
    MPI_Comm comm;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (rank == 0)
        MPI_Comm_free(&comm);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Send(data, 1, MPI_INT, 0, 5, comm);
        MPI_Isend(data, LARGE, MPI_INT, 0, 6, MPI_COMM_WORLD, &request);
    }
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    if (rank == 0) {
        MPI_Irecv(data, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
        MPI_Finalize();
    } else if (rank == 1) {
        pause();
    } else {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    }
}
