/* Rank 0 keeps one receive posted that nothing matches, and waits for rank 1 in each of the ways
   that the arguments name, after the first, which is the thread level. Rank 1 releases it for each
   SIGRTMIN, or in a backlog sends something else. With STIRRING set, rank 0 has a second thread
   that keeps waking. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define IS(name) (strcmp(way, name) == 0)
enum { LARGE = 100000, STEP = 1, NEVER, UNASKED };
static int data[LARGE];
static MPI_Request requests[3];

static void *stir(void *often)
{
    for (;;)
        often ? usleep(1000) : pause();
}

static void *send_large(void *unused)
{
    MPI_Send(data, LARGE, MPI_INT, 1, STEP, MPI_COMM_WORLD);
    return unused;
}

/* Leaves many used pages of stack on both sides of the call. */
static void deep(int megabytes, int sending)
{
    char room[1 << 20];
    memset(room, 1, sizeof room);
    if (megabytes) {
        deep(megabytes - 1, sending);
    } else if (sending) {
        deep(20, 0);
        dprintf(STDOUT_FILENO, "deep\n");
        send_large(NULL);
    }
}

static void on_own_stack(void)
{
    static ucontext_t context;
    static char stack[1 << 17];
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&context, (void (*)(void))send_large, 1, NULL);
    setcontext(&context);
}

static void wait_once(const char *way)
{
    int which;
    pthread_t thread;
    if (IS("wait") || IS("waitall") || IS("waitany"))
        MPI_Irecv(data, 1, MPI_INT, 1, STEP, MPI_COMM_WORLD, &requests[1]);
    if (IS("wait")) {
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    } else if (IS("waitall")) {
        MPI_Irecv(data + 1, 1, MPI_INT, 1, STEP, MPI_COMM_WORLD, &requests[2]);
        MPI_Waitall(2, requests + 1, MPI_STATUSES_IGNORE);
    } else if (IS("waitany")) {
        MPI_Waitany(2, requests, &which, MPI_STATUS_IGNORE);
    } else if (IS("sendrecv")) {
        MPI_Sendrecv(data, 1, MPI_INT, 1, NEVER, data + 1, 1, MPI_INT, 1, STEP, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    } else if (IS("thread")) {
        pthread_create(&thread, NULL, send_large, NULL);
        pthread_join(thread, NULL);
    } else if (IS("coroutine")) {
        on_own_stack();
    } else if (IS("deep")) {
        deep(20, 1);
    } else {
        if (IS("probe"))
            MPI_Probe(1, STEP, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, 1, MPI_INT, 1, STEP, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    int rank, provided, number;
    pthread_t thread;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Init_thread(&argc, &argv, atoi(argv[1]), &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        pthread_create(&thread, NULL, stir, getenv("STIRRING"));
        MPI_Irecv(data + 2, 1, MPI_INT, 1, NEVER, MPI_COMM_WORLD, &requests[0]);
    }
    dprintf(STDOUT_FILENO, "ready %d %d\n", rank, getpid());
    for (int step = 2; step < argc; step++) {
        const char *way = argv[step];
        if (rank == 0) {
            dprintf(STDOUT_FILENO, "waiting %d\n", step - 2);
            wait_once(way);
            continue;
        }
        sigwait(&go, &number);
        if (IS("backlog")) {
            MPI_Send(data, 1, MPI_INT, 0, UNASKED, MPI_COMM_WORLD);
            step--;
            continue;
        }
        for (int left = IS("waitall") ? 2 : 1; left; left--)
            MPI_Send(data, 1, MPI_INT, 0, STEP, MPI_COMM_WORLD);
    }
    pause();
}
