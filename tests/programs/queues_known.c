/* Four ranks that leave known operations pending, of every kind. Rank 0 holds most of them.
   Each rank says that it is ready just before the call that it never leaves. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { LARGE = 100000 };
static int rank, out[LARGE], in[16][LARGE];
static MPI_Comm copy, reversed, half, bridge, unnamed;
static MPI_Request request; /* overwritten freely: nothing waits for what stays pending */

static void ready(void) { dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid()); }

static void make_communicators(void)
{
    MPI_Comm freed;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_set_name(copy, "copy");
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Comm_set_name(half, rank % 2 ? "odd" : "even");
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 99, &bridge);
    MPI_Comm_set_name(bridge, "bridge");
    MPI_Comm_dup(MPI_COMM_WORLD, &unnamed);
    MPI_Comm_dup(MPI_COMM_WORLD, &freed);
    MPI_Comm_set_name(freed, "freed");
    MPI_Comm_free(&freed);
}

/* None of these is pending, though each leaves a request that looks much like one. */
static void leave_decoys(void)
{
    MPI_Request pair[2];
    MPI_Message message;
    int done;
    MPI_Recv_init(in[0], 1, MPI_INT, 1, 900, copy, &request);
    MPI_Send_init(out, LARGE, MPI_INT, 1, 901, copy, &request);
    MPI_Recv_init(in[0], LARGE, MPI_INT, rank, 902, copy, &pair[0]);
    MPI_Send_init(out, LARGE, MPI_INT, rank, 902, copy, &pair[1]);
    MPI_Startall(2, pair);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    MPI_Irecv(in[0], 1, MPI_INT, 1, 903, copy, &request);
    MPI_Cancel(&request);
    MPI_Irecv(in[0], 1, MPI_INT, rank, 904, copy, &request);
    MPI_Ssend(out, 1, MPI_INT, rank, 904, copy);
    MPI_Improbe(1, 905, copy, &done, &message, MPI_STATUS_IGNORE);
    MPI_Irecv(in[0], 1, MPI_INT, MPI_PROC_NULL, 906, copy, &request);
}

int main(int argc, char **argv)
{
    MPI_Datatype strided;
    MPI_Message message;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    make_communicators();
    leave_decoys();
    MPI_Type_vector(3, 2, 5, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_Barrier(MPI_COMM_WORLD);

    if (rank == 0) {
        MPI_Irecv(in[1], 3, MPI_INT, 1, 10, MPI_COMM_WORLD, &request);
        MPI_Irecv(in[2], 1, MPI_INT, MPI_ANY_SOURCE, 11, MPI_COMM_WORLD, &request);
        MPI_Irecv(in[3], 0, MPI_INT, 2, MPI_ANY_TAG, copy, &request);
        MPI_Recv_init(in[4], 5, MPI_INT, 3, 12, copy, &request);
        MPI_Start(&request);
        MPI_Irecv(in[5], 2, strided, 0, 13, reversed, &request);
        MPI_Irecv(in[6], LARGE, MPI_INT, 1, 14, bridge, &request);
        MPI_Irecv(in[7], 1, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, unnamed, &request);
        MPI_Isend(out, LARGE, MPI_INT, 1, 20, MPI_COMM_WORLD, &request);
        MPI_Send_init(out, LARGE, MPI_INT, 3, 21, copy, &request);
        MPI_Start(&request);
        MPI_Issend(out, 1, strided, 1, 22, reversed, &request);
        MPI_Type_free(&strided);
        ready();
        MPI_Recv(in[8], 7, MPI_INT, 1, 15, half, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Send(out, 5, MPI_INT, 0, 30, MPI_COMM_WORLD);
        MPI_Send(out, 0, MPI_INT, 0, 31, MPI_COMM_WORLD);
        MPI_Send(out, 250, MPI_INT, 3, 32, reversed);
        ready();
        MPI_Send(out, LARGE, MPI_INT, 0, 33, bridge);
        MPI_Probe(0, 41, copy, MPI_STATUS_IGNORE); /* Intel MPI's receiver makes room for it */
    } else if (rank == 2) {
        MPI_Ibarrier(copy, &request);
        ready();
        MPI_Mprobe(0, 40, reversed, &message, MPI_STATUS_IGNORE);
    } else {
        ready();
        MPI_Bcast(in[0], 6, MPI_INT, 0, half);
    }
}
