/* Rank 0 of 4 is in groups that are the first ranks of their parents, and has a receive of each
   pair type from rank 1. */
#include "case.h"

int main(int argc, char **argv)
{
    MPI_Comm half, bridge, leaders;
    MPI_Request requests[5];
    MPI_Datatype pairs[] = {MPI_FLOAT_INT, MPI_DOUBLE_INT, MPI_LONG_INT, MPI_SHORT_INT,
                            MPI_LONG_DOUBLE_INT};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank < 2 ? 2 : 0, 1, &bridge);
    MPI_Comm_split(bridge, rank % 2, 0, &leaders);
    MPI_Comm_set_name(half, "half");
    MPI_Comm_set_name(bridge, "bridge");
    MPI_Comm_set_name(leaders, "leaders");
    for (int i = 0; !rank && i < 5; i++)
        MPI_Irecv(in + 64 * i, 1, pairs[i], 1, i, half, &requests[i]);
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    pause();
}
