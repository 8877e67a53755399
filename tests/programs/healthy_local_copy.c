/* Healthy. The root of a gather spends hours copying its own part, a byte at a time, while the
   others have gone on to a barrier. The blocks overlap only to save memory. */
#include <stdlib.h>

#include "case.h"

int main(int argc, char **argv)
{
    MPI_Datatype block, whole;
    start(&argc, &argv);
    int *counts = calloc(size, sizeof *counts), *offsets = calloc(size, sizeof *offsets);
    counts[0] = 1;
    MPI_Type_vector(LARGE, 1, 2, MPI_CHAR, &block);
    MPI_Type_create_hvector(1 << 26, 1, 0, block, &whole);
    MPI_Type_commit(&whole);
    MPI_Gatherv(out, rank == 0, whole, in, counts, offsets, whole, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
