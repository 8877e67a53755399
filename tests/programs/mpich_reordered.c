/* On a communicator in reverse order, world rank 0 waits for tag 8 from world rank 2. Each other
   rank has sent it tag 7, and waits for it. */
#include "case.h"

int main(int argc, char **argv)
{
    MPI_Comm reversed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    if (rank)
        MPI_Send(out, 2, MPI_INT, size - 1, 7, reversed);
    for (int other = 0; !rank && other < size - 1; other++)
        MPI_Probe(other, 7, reversed, MPI_STATUS_IGNORE);
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    MPI_Recv(in, 3, MPI_INT, rank ? size - 1 : size - 3, 8, reversed, MPI_STATUS_IGNORE);
}
