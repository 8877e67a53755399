/* One rank that sends to itself as its standard input says, and prints `done N` after line N.
   A line is a word and two numbers. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int in[4], out[4];

int main(void)
{
    char word[32];
    int count, tag, line = 0;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Request request;
    dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
    while (scanf("%31s %d %d", word, &count, &tag) == 3) {
        for (int i = 0; i < count; i++) {
            if (!strcmp(word, "init"))
                MPI_Init(NULL, NULL);
            else if (!strcmp(word, "send"))
                MPI_Send(out, 2, MPI_INT, 0, tag, comm);
            else if (!strcmp(word, "issend"))
                MPI_Issend(out, 3, MPI_INT, 0, tag, comm, &request);
            else if (!strcmp(word, "irecv"))
                MPI_Irecv(in, 4, MPI_INT, 0, tag, comm, &request);
            else if (!strcmp(word, "dup"))
                MPI_Comm_dup(MPI_COMM_WORLD, &comm);
            else if (!strcmp(word, "free"))
                MPI_Comm_free(&comm);
            else if (!strcmp(word, "finalize"))
                MPI_Finalize();
        }
        dprintf(STDOUT_FILENO, "done %d\n", ++line);
    }
}
