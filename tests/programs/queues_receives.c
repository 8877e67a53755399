/* Three ranks with only receives pending, which every provider of libfabric can bear.
   "reversed" holds the world's ranks backwards. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static int rank, in[8][16];

int main(int argc, char **argv)
{
    MPI_Comm reversed;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    if (rank == 0) {
        MPI_Irecv(in[0], 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Irecv(in[1], 2, MPI_INT, MPI_ANY_SOURCE, 11, MPI_COMM_WORLD, &request);
        MPI_Irecv(in[2], 3, MPI_INT, 2, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
        MPI_Recv_init(in[3], 4, MPI_INT, 0, 0, reversed, &request);
        MPI_Start(&request);
        MPI_Irecv(in[4], 5, MPI_INT, 0, 13, reversed, &request);
    }
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    if (rank == 0)
        MPI_Recv(in[5], 6, MPI_INT, 1, 14, reversed, MPI_STATUS_IGNORE);
    else if (rank == 1)
        MPI_Bcast(in[0], 7, MPI_INT, 2, reversed);
    else
        pause();
}
