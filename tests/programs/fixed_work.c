/* A healthy job: argv[1] short steps of computing, each ending in a collective. Prints its time. */
#include <stdlib.h>

#include "case.h"

int main(int argc, char **argv)
{
    start(&argc, &argv);
    double began = MPI_Wtime();
    for (long step = atol(argv[1]); step > 0; step--) {
        /* A chain of divisions takes the same time whatever else shares the caches. */
        double x = step;
        for (int i = 0; i < 100000; i++)
            x = 1 + 1 / x;
        out[0] = x;
        MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("took %f\n", MPI_Wtime() - began);
    MPI_Finalize();
}
