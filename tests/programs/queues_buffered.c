/* Rank 0 cannot detach its buffer, because nobody receives the large message in it. */
#include "case.h"

int main(int argc, char **argv)
{
    static char buffer[2 * sizeof out];
    void *address;
    int length;
    start(&argc, &argv);
    if (rank == 0) {
        MPI_Buffer_attach(buffer, sizeof buffer);
        MPI_Bsend(out, LARGE, MPI_INT, 1, 5, MPI_COMM_WORLD);
        MPI_Buffer_detach(&address, &length);
    }
    MPI_Recv(in, 1, MPI_INT, left, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
