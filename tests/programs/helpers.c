/* A rank with children of its own: one forked, and one another program. */
#include "case.h"

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (fork() == 0)
        pause();
    FILE *child = popen("exec /usr/bin/perl -e 'print qq(up\\n); close STDOUT; sleep 600'", "r");
    fgetc(child);
    dprintf(1, "ready %d %d\n", rank, getpid());
    MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
