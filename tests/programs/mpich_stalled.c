/* Two ranks. Rank 0 begins to receive a message that no buffer holds whole, then leaves MPI. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static char data[1 << 26];

int main(void)
{
    int rank;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Probe(1, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(data, sizeof data, MPI_CHAR, 1, 6, MPI_COMM_WORLD, &request);
    }
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    if (rank == 1)
        MPI_Send(data, sizeof data, MPI_CHAR, 0, 6, MPI_COMM_WORLD);
    pause();
}
