/* uneven_ways WAY: healthy, but rank 1 is late for every step, for a reason other than arithmetic,
   or the others wait for it in an unusual way. */
#include <pthread.h>
#include <string.h>
#include <sys/random.h>

#include "case.h"

static const char *way;
static char noise[32 << 20];
static volatile double total;

__attribute__((noinline)) static void fall_behind(void)
{
    if (!strcmp(way, "kernel"))
        total = getrandom(noise, sizeof noise, 0);
    else if (!strcmp(way, "sleep"))
        total = usleep(30000);
    else
        for (int i = 0; i < 5000000; i++) total += i;
}

__attribute__((noinline)) static void poll_for_the_rest(void)
{
    MPI_Request request;
    int done = 0;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done) usleep(1000);
}

static void *solve(void *unused)
{
    for (;;) {
        if (rank == 1) fall_behind();
        if (!strcmp(way, "poll"))
            poll_for_the_rest();
        else
            MPI_Barrier(MPI_COMM_WORLD);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t worker;
    way = argv[1];
    start(&argc, &argv);
    if (strcmp(way, "thread")) solve(NULL);
    pthread_create(&worker, NULL, solve, NULL);
    pthread_join(worker, NULL);
}
