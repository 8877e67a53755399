/* Ranks that do as rank 0's standard input says. A line is a word, the rank that acts (-1 for all),
   a count, a peer and a tag. Between lines, rank 0 sleeps and the others poll. After line N, rank 0
   prints `done N` and the handles of its latest communicator and request. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LARGE = 1000000 };
static int rank, size, in[LARGE], out[LARGE];
static MPI_Comm comm = MPI_COMM_WORLD;
static MPI_Request request = MPI_REQUEST_NULL;
static struct { char word[32]; int actor, count, peer, tag; } step;

static int is(const char *word) { return !strcmp(step.word, word); }

static void act(void)
{
    MPI_Comm half;
    MPI_Message message;
    if (is("send"))
        MPI_Send(out, 2, MPI_INT, step.peer, step.tag, comm);
    else if (is("isend"))
        MPI_Isend(out, step.tag, MPI_INT, step.peer, step.tag, comm, &request);
    else if (is("issend"))
        MPI_Issend(out, 3, MPI_INT, step.peer, step.tag, comm, &request);
    else if (is("irecv"))
        MPI_Irecv(in, 4, MPI_INT, step.peer, step.tag, comm, &request);
    else if (is("recv"))
        MPI_Recv(in, LARGE, MPI_INT, step.peer, step.tag, comm, MPI_STATUS_IGNORE);
    else if (is("probe"))
        MPI_Probe(step.peer, step.tag, comm, MPI_STATUS_IGNORE);
    else if (is("mprobe"))
        MPI_Mprobe(step.peer, step.tag, comm, &message, MPI_STATUS_IGNORE);
    else if (is("persist"))
        MPI_Recv_init(in, 5, MPI_INT, step.peer, step.tag, comm, &request);
    else if (is("start"))
        MPI_Start(&request);
    else if (is("cancel"))
        MPI_Cancel(&request);
    else if (is("ibarrier"))
        MPI_Ibarrier(comm, &request);
    else if (is("self"))
        comm = MPI_COMM_SELF;
    else if (is("world"))
        comm = MPI_COMM_WORLD;
    else if (is("dup"))
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    else if (is("selfdup"))
        MPI_Comm_dup(MPI_COMM_SELF, &half);
    else if (is("idup"))
        MPI_Comm_idup(comm, &half, &request);
    else if (is("free"))
        MPI_Comm_free(&comm);
    else if (is("bridge")) {
        MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
        MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 99, &comm);
    }
}

int main(void)
{
    MPI_Comm control;
    MPI_Request next;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &control);
    MPI_Comm_set_name(control, "control");
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    for (int line = 1; !is("finalize"); line++) {
        int arrived = 0;
        if (rank == 0) {
            if (scanf("%31s %d %d %d %d", step.word, &step.actor, &step.count, &step.peer,
                      &step.tag) != 5)
                return 1;
            for (int other = 1; other < size; other++)
                MPI_Send(&step, sizeof step, MPI_BYTE, other, 0, control);
        } else {
            MPI_Irecv(&step, sizeof step, MPI_BYTE, 0, 0, control, &next);
            while (MPI_Test(&next, &arrived, MPI_STATUS_IGNORE), !arrived)
                usleep(1000);
        }
        for (int i = 0; i < step.count && (step.actor == rank || step.actor < 0); i++)
            act();
        MPI_Barrier(control);
        if (is("finalize"))
            MPI_Finalize();
        if (rank == 0)
            dprintf(STDOUT_FILENO, "done %d %u %u\n", line, (unsigned)comm, (unsigned)request);
    }
    pause();
}
