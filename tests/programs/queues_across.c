/* On "rows", which reverses the world's order, every rank sends a small and a large message to its
   right, then waits for a third tag from its left. */
#include "case.h"

int main(int argc, char **argv)
{
    MPI_Comm rows;
    MPI_Request request;
    start(&argc, &argv);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &rows);
    MPI_Comm_set_name(rows, "rows");
    say_prepared();
    MPI_Send(out, 5, MPI_INT, size - 1 - right, 7, rows);
    MPI_Issend(out, LARGE, MPI_INT, size - 1 - right, 9, rows, &request); /* never buffered */
    MPI_Recv(in, 3, MPI_INT, size - 1 - left, 8, rows, MPI_STATUS_IGNORE);
}
