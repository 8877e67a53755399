/* Each rank waits in MPI_Waitall for two messages that its left neighbour never sends. The second
   is on a communicator in reverse order. Earlier receives have left stale records of both requests.
   With an argument, rank 0 first posts that many more. */
#include "case.h"
#include <stdlib.h>

int main(int argc, char **argv)
{
    MPI_Comm reversed;
    MPI_Request requests[8];
    MPI_Status statuses[8];
    start(&argc, &argv);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    for (int i = 0; i < 8; i++)
        MPI_Irecv(in + i, 1, MPI_INT, right, 100 + i, MPI_COMM_WORLD, &requests[i]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 8; i++)
        MPI_Send(out, 1, MPI_INT, left, 100 + i, MPI_COMM_WORLD);
    MPI_Waitall(8, requests, statuses);
    for (int i = 0; !rank && argc > 1 && i < atoi(argv[1]); i++)
        MPI_Irecv(in, 1, MPI_INT, left, 9, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(in, 3, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(in + 3, 5, MPI_INT, size - 1 - left, 8, reversed, &requests[1]);
    say_prepared();
    MPI_Waitall(2, requests, statuses);
}
