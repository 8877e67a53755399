/* Every rank receives from its right neighbour with its own tag and size, and nobody sends. */
#include "case.h"

int main(int argc, char **argv)
{
    static char room[1 << 16];
    start(&argc, &argv);
    MPI_Recv(room, 100 * rank + 1, MPI_CHAR, right, rank, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
}
