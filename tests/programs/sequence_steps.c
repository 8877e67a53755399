/* Rank 1 waits in each of the ways that the arguments name, after the first, which is the thread
 * level. For each line of input, rank 0 releases it once ("step") or talks to rank 2 ("chat").
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IS(name) (strcmp(way, name) == 0)
enum { LARGE = 1 << 20, STEP = 1, CHAT };
static char buffer[LARGE];
static MPI_Comm pair;

static void collective(const char *way)
{
    int in = 1, out;
    if (IS("allreduce"))
        MPI_Allreduce(&in, &out, 1, MPI_INT, MPI_SUM, pair);
    else if (IS("bcast"))
        MPI_Bcast(&in, 1, MPI_INT, 0, pair);
    else
        MPI_Barrier(pair);
}

static int is_collective(const char *way)
{
    return IS("allreduce") || IS("bcast") || IS("barrier");
}

static void wait_once(const char *way)
{
    int done = 0;
    MPI_Request request;
    MPI_Message message;
    if (is_collective(way)) {
        collective(way);
    } else if (IS("ssend")) {
        MPI_Ssend(buffer, 1, MPI_CHAR, 0, STEP, pair);
    } else if (IS("test")) {
        MPI_Irecv(buffer, 1, MPI_CHAR, 0, STEP, pair, &request);
        while (!done)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    } else if (IS("mprobe")) {
        MPI_Mprobe(0, STEP, pair, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(buffer, 1, MPI_CHAR, &message, MPI_STATUS_IGNORE);
    } else {
        if (IS("probe"))
            MPI_Probe(0, STEP, pair, MPI_STATUS_IGNORE);
        while (IS("iprobe") && !done)
            MPI_Iprobe(MPI_ANY_SOURCE, STEP, pair, &done, MPI_STATUS_IGNORE);
        MPI_Recv(buffer, LARGE, MPI_CHAR, 0, STEP, pair, MPI_STATUS_IGNORE);
    }
}

static void release(const char *way)
{
    if (is_collective(way))
        collective(way);
    else if (IS("ssend"))
        MPI_Recv(buffer, 1, MPI_CHAR, 1, STEP, pair, MPI_STATUS_IGNORE);
    else
        MPI_Send(buffer, IS("large") ? LARGE : 1, MPI_CHAR, 1, STEP, pair);
}

static void lead(char **ways)
{
    char way[16];
    for (int line = 1, step = 0; scanf("%15s", way) == 1; line++) {
        if (IS("chat"))
            MPI_Ssend(buffer, 1, MPI_CHAR, 2, CHAT, MPI_COMM_WORLD);
        else
            release(ways[step++]);
        dprintf(STDOUT_FILENO, "done %d\n", line);
    }
}

static void listen_for_chat(void)
{
    for (int arrived;; usleep(1000)) {
        MPI_Iprobe(0, CHAT, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        if (arrived)
            MPI_Recv(buffer, 1, MPI_CHAR, 0, CHAT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    int rank, provided;
    MPI_Init_thread(&argc, &argv, atoi(argv[1]), &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
    if (getenv("OVERTAKING")) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "mpi_assert_allow_overtaking", "true");
        MPI_Comm_set_info(pair, info);
    }
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    if (rank == 0)
        lead(argv + 2);
    else if (rank == 2)
        listen_for_chat();
    for (int step = 0; rank == 1 && step < argc - 2; step++) {
        dprintf(STDOUT_FILENO, "waiting %d\n", step);
        wait_once(argv[step + 2]);
    }
    pause();
}
