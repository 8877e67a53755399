/* Calls of every shape that C has, ending in a read of standard input. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int sink;

static inline __attribute__((always_inline)) void innermost(int depth)
{
    char byte;
    dprintf(1, "ready 0 %d\n", getpid());
    sink = read(0, &byte, 1) + depth;
}

static inline __attribute__((always_inline)) void folded(int depth)
{
    innermost(depth + 1);
    sink++;
}

__attribute__((noinline)) static void handler(int number)
{
    folded(number);
    sink++;
}

__attribute__((noinline)) static int descend(int depth)
{
    if (depth == 0)
        raise(SIGUSR1);
    else
        sink = descend(depth - 1);
    return sink + depth;
}

static int compare(const void *a, const void *b)
{
    return descend(2) + (a < b);
}

static void *worker(void *barrier)
{
    pthread_barrier_wait(barrier);
    sink = pause();
    return NULL;
}

int main(void)
{
    int numbers[] = {2, 1};
    pthread_t thread;
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, worker, &barrier);
    pthread_barrier_wait(&barrier);
    signal(SIGUSR1, handler);
    qsort(numbers, 2, sizeof(int), compare);
    return sink;
}
