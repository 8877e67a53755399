/* A rank that polls MPI and the clock. On SIGUSR1 it prints the longest gap since it last did. */
#include "case.h"
#include <signal.h>

static volatile sig_atomic_t asked;

static void ask(int number) { asked = number; }

int main(int argc, char **argv)
{
    signal(SIGUSR1, ask);
    start(&argc, &argv);
    double longest = 0, last = MPI_Wtime();
    for (int found;;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        double now = MPI_Wtime();
        if (now - last > longest)
            longest = now - last;
        if (asked) {
            dprintf(1, "gap %f\n", longest);
            longest = asked = 0;
            now = MPI_Wtime();
        }
        last = now;
    }
}
