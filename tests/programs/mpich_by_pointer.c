/* Three ranks wait for each other in calls made through pointers, as a binding makes them. */
#include "case.h"

static __typeof__(MPI_Recv) *volatile receive = MPI_Recv;
static __typeof__(MPI_Ssend) *volatile send = MPI_Ssend;
static __typeof__(MPI_Sendrecv) *volatile exchange = MPI_Sendrecv;

int main(int argc, char **argv)
{
    start(&argc, &argv);
    if (rank == 0)
        receive(in, 1, MPI_INT, 1, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        send(out, 1, MPI_INT, 2, 6, MPI_COMM_WORLD);
    if (rank == 2)
        exchange(out, 1, MPI_INT, 0, 7, in, 1, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
