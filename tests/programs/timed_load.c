/* timed_load MICROSECONDS... gives each rank that much work in a step, the last figure standing
   for the rest. On SIGUSR1 a rank prints its seconds so far, those in MPI, and its steps. */
#include <signal.h>
#include <stdlib.h>

#include "case.h"

static volatile sig_atomic_t asked;
static volatile double total;

static void ask(int number) { asked = 1; }

__attribute__((noinline)) static void relax_cells(long microseconds)
{
    double sum = total;
    for (long i = 0; i < 400 * microseconds; i++) sum = sum * 0.5 + i;
    total = sum;
}

int main(int argc, char **argv)
{
    signal(SIGUSR1, ask);
    start(&argc, &argv);
    long work = atol(argv[rank + 1 < argc ? rank + 1 : argc - 1]);
    double began = MPI_Wtime(), waited = 0;
    for (long step = 1;; step++) {
        relax_cells(work);
        double entered = MPI_Wtime();
        MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        double now = MPI_Wtime();
        waited += now - entered;
        if (!asked) continue;
        asked = 0;
        dprintf(STDOUT_FILENO, "timed %d %f %f %ld\n", rank, now - began, waited, step);
    }
}
