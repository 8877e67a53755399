/* Four ranks, with a communicator for each way in which MPICH abbreviates a list of members. The
   last merges the two sides of an inter-communicator. Rank 1 is in them all. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static const int lists[][5] = {{3, 1, 2, 3}, {3, 0, 1, 3}, {2, 3, 1}, {4, 2, 0, 3, 1}};

int main(void)
{
    int rank;
    MPI_Group world, group;
    MPI_Comm comm, half, bridge;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int i = 0; i < 4; i++) {
        MPI_Group_incl(world, lists[i][0], lists[i] + 1, &group);
        MPI_Comm_create(MPI_COMM_WORLD, group, &comm);
    }
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 99, &bridge);
    MPI_Intercomm_merge(bridge, rank % 2, &comm);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    pause();
}
