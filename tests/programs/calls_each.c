/* Rank 0 of three blocks in one call after another. It prints the name of each case,
   and on SIGRTMIN the other ranks join in, so that it goes on to the next.

   "rows" holds the world's ranks rotated: its ranks 0, 1 and 2 are the world's 2, 0 and 1. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CASE __attribute__((noinline)) void

enum { LARGE = 100000 };
int rank, first, last, eight, data[LARGE], more[LARGE], ones[] = {1, 1, 1}, places[] = {0, 1, 2};
MPI_Comm rows, made, inter;
MPI_Datatype triple;
MPI_Win window;
MPI_File file;
sigset_t go;

void next(const char *name)
{
    int number;
    if (rank == 0)
        dprintf(STDOUT_FILENO, "case %s\n", name);
    else
        sigwait(&go, &number);
}

CASE receive(int source, int tag)
{
    if (rank == 0)
        MPI_Recv(data, 3, MPI_INT, source, tag, rows, MPI_STATUS_IGNORE);
    if (rank == 2)
        MPI_Send(data, 3, MPI_INT, 1, 8, rows);
}

/* The call overwrites the variable that its root came from. */
CASE broadcast(void)
{
    int root = first;
    MPI_Bcast(&root, 1, MPI_INT, root, rows);
}

CASE wait_for_one_of(int count)
{
    MPI_Request requests[3] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    if (rank == 0) {
        for (int i = 0; i < count; i++)
            MPI_Irecv(data + i, 1, MPI_INT, first, eight + i, rows, &requests[i + 1]);
        MPI_Waitall(3, requests, statuses);
    }
    for (int i = 0; rank == 2 && i < count; i++)
        MPI_Send(data, 1, MPI_INT, 1, eight + i, rows);
}

CASE finalize(void) { MPI_Finalize(); } /* a tail call, when optimised */

int main(int argc, char **argv)
{
    MPI_Request request, other;
    MPI_Comm half;
    sigemptyset(&go);
    sigaddset(&go, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    first = argc - 2, last = argc, eight = 4 * argc; /* 0, 2 and 8, unknown to the compiler */
    MPI_Comm_split(MPI_COMM_WORLD, 0, (rank + 1) % 3, &rows);
    MPI_Comm_set_name(rows, "rows");
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, -rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank ? 0 : 2, 1, &inter);
    MPI_Comm_set_name(inter, "inter");
    MPI_Type_contiguous(3, MPI_DOUBLE, &triple);
    MPI_Type_commit(&triple);
    MPI_Win_create(more, sizeof more, 1, MPI_INFO_NULL, rows, &window);
    MPI_File_open(rows, argv[1], MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());

    next("recv");
    receive(first, eight);
    next("wildcards");
    receive(MPI_ANY_SOURCE, MPI_ANY_TAG);
    next("beside another");
    if (rank == 0) {
        MPI_Irecv(more, 3, MPI_INT, last, 5, rows, &other);
        MPI_Recv(data, 3, MPI_INT, first, eight, rows, MPI_STATUS_IGNORE);
        MPI_Wait(&other, MPI_STATUS_IGNORE);
    } else
        MPI_Send(data, 3, MPI_INT, 1, rank == 2 ? 8 : 5, rows);
    next("inter");
    if (rank == 0)
        MPI_Recv(data, 2, triple, first, eight, inter, MPI_STATUS_IGNORE);
    if (rank == 2)
        MPI_Send(data, 2, triple, 0, 8, inter);
    next("ssend");
    if (rank == 0)
        MPI_Ssend(data, 2, MPI_DOUBLE, last, eight + 1, rows);
    if (rank == 1)
        MPI_Recv(data, 2, MPI_DOUBLE, 1, 9, rows, MPI_STATUS_IGNORE);
    next("send");
    if (rank == 0)
        MPI_Send(data, LARGE, MPI_INT, last, eight, MPI_COMM_WORLD);
    if (rank == 2)
        MPI_Recv(data, LARGE, MPI_INT, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    next("sendrecv");
    if (rank == 0)
        MPI_Sendrecv(data, 1, MPI_INT, last, 3, more, 5, MPI_INT, first, eight, rows,
                     MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Recv(data, 1, MPI_INT, 1, 3, rows, MPI_STATUS_IGNORE);
    if (rank == 2)
        MPI_Send(data, 1, MPI_INT, 1, 8, rows);
    next("probe");
    if (rank == 0)
        MPI_Probe(first, eight, rows, MPI_STATUS_IGNORE);
    receive(first, eight);
    next("waitall");
    wait_for_one_of(1);
    next("waitall for two");
    wait_for_one_of(2);
    next("ibarrier");
    if (rank == 0)
        MPI_Irecv(more, 3, MPI_INT, last, 5, rows, &other);
    MPI_Ibarrier(rows, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(data, 3, MPI_INT, 1, 5, rows);
    next("barrier");
    MPI_Barrier(rows);
    if (rank == 0)
        MPI_Wait(&other, MPI_STATUS_IGNORE);
    next("bcast");
    broadcast();
    next("reduce");
    MPI_Reduce(data, more, 5, MPI_INT, MPI_SUM, first + 1, rows);
    next("allreduce");
    MPI_Allreduce(data, more, 4, MPI_DOUBLE, MPI_SUM, rows);
    next("scatterv");
    MPI_Scatterv(data, ones, places, MPI_INT, more, 1, MPI_INT, last, rows);
    next("alltoall");
    MPI_Alltoall(data, 1, MPI_INT, more, 1, MPI_INT, rows);
    next("split");
    MPI_Comm_split(rows, 0, 0, &made);
    next("fence");
    MPI_Win_fence(0, window);
    next("view");
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    next("write");
    MPI_File_write_ordered(file, data, 6, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    MPI_Win_free(&window);
    next("finalize");
    finalize();
    return 0;
}
