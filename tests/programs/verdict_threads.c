/* The main threads of ranks 0 and 1 wait for each other. It is a deadlock if no other may send. */
#include <mpi.h>
#include <pthread.h>

static int level;

#define MPI_Init(argc, argv) MPI_Init_thread(argc, argv, level, &level)
#include "verdict_modes.h"

static void *compute_and_send(void *unused)
{
    compute_for_hours();
    send_to(0, 0, WORLD);
    return unused;
}

/* MPI_THREAD_MULTIPLE: a thread of rank 1 computes, and will send. */
static void late_sender(void)
{
    pthread_t thread;
    if (rank == 1)
        pthread_create(&thread, NULL, compute_and_send, NULL);
    if (rank < 2)
        receive_from(1 - rank, 0, WORLD);
    if (rank == 0)
        send_to(1, 0, WORLD);
}

static void *beat(void *unused)
{
    for (volatile long beats = 0;; beats++)
        usleep(10000);
    return unused;
}

/* MPI_THREAD_FUNNELED: every rank has a thread that stays lively, but may not call MPI. */
static void heartbeat(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, beat, NULL);
    if (rank < 2)
        receive_from(1 - rank, 0, WORLD);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(late_sender),
        MODE(heartbeat),
        {0},
    };
    level = argc > 1 && !strcmp(argv[1], "heartbeat") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
    return run_mode(modes, argc, argv);
}
