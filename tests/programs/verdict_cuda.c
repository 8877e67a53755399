/* A stand-in for libcuda.so.1, whose GPU never finishes. */
#include <semaphore.h>

void cuEventSynchronize(void)
{
    sem_t finished;
    sem_init(&finished, 0, 0);
    while (sem_wait(&finished))
        continue;
}

void cuCtxSynchronize(void)
{
    static volatile int finished;
    while (!finished)
        continue;
}
