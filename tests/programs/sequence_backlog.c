/* One rank that sends itself three messages, and receives one for each line of input. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char word[16], byte = 0;
    MPI_Comm copy;
    MPI_Request requests[3];
    MPI_Init(&argc, &argv);
    for (int left = atoi(argv[1]); left > 0; left--)
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int tag = 0; tag < 3; tag++)
        MPI_Isend(&byte, 1, MPI_CHAR, 0, tag, MPI_COMM_WORLD, &requests[tag]);
    MPI_Probe(0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
    for (int tag = 0; scanf("%15s", word) == 1; tag++) {
        MPI_Recv(word, 1, MPI_CHAR, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        dprintf(STDOUT_FILENO, "done %d\n", tag + 1);
    }
}
