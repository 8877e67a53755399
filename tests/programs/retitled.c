/* Moves its environment and writes a title over it, as setproctitle does. With MPI, each rank
   then waits for its right neighbour. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#if __has_include(<mpi.h>)
#include "case.h"
#endif

extern char **environ;

int main(int argc, char **argv)
{
    char *end = argv[0];
    for (char **entry = environ; *entry; entry++) {
        end = *entry + strlen(*entry);
        *entry = strdup(*entry);
    }
    memset(argv[0], 0, end - argv[0]);
    strcpy(argv[0], "solver: step 1");
#ifdef MPI_VERSION
    start(NULL, NULL);
    MPI_Recv(in, 1, MPI_INT, right, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
#else
    dprintf(STDOUT_FILENO, "ready %s %d\n", getenv("PMI_RANK"), getpid());
    pause();
#endif
}
