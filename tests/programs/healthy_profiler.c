/* Healthy. A profiler takes MPI's names, through the PMPI interface. In its MPI_Finalize, rank 0
   computes or sleeps for an hour while the others await its summary. */
#include "verdict_modes.h"

static int sleepy;

int MPI_Init(int *argc, char ***argv) { return PMPI_Init(argc, argv); }

int MPI_Finalize(void)
{
    if (rank == 0 && sleepy)
        sleep(3600);
    else if (rank == 0)
        compute_for_hours();
    PMPI_Bcast(in, 1, MPI_INT, 0, WORLD);
    return PMPI_Finalize();
}

static void computes(void) { sleepy = 0; }
static void sleeps(void) { sleepy = 1; }

int main(int argc, char **argv)
{
    static const struct mode modes[] = {MODE(computes), MODE(sleeps), {0}};
    return run_mode(modes, argc, argv);
}
