/* Two ranks that wait for each other, above the requests of calls that have ended. Later functions
   have each put one variable in those, in every place in turn, and it may look like their flags. */
#include <alloca.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { LARGE = 100000, STRIDE = 64, SENDING = 4, HALF_OF_NINE = 0x40220000 };
static int data[LARGE], rank;

static void scribble(int place)
{
    volatile int cells[16][STRIDE];
    for (int row = 0; row < 16; row++)
        cells[row][place] = rank ? HALF_OF_NINE : SENDING;
}

static void leave_a_request(int place)
{
    *(volatile char *)alloca(16384 * (place + 2)) = 0;
    if (rank)
        MPI_Recv(data, LARGE, MPI_INT, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(data, LARGE, MPI_INT, 1, 2, MPI_COMM_WORLD);
    scribble(place);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int place = 1; place < STRIDE; place += 2)
        leave_a_request(place);
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    MPI_Recv(data, 1, MPI_INT, 1 - rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
