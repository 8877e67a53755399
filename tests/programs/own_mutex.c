/* The main thread locks a mutex twice. With an argument, the mutex is shared between processes. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    pthread_mutex_t mutex;
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, argc > 1 ? PTHREAD_PROCESS_SHARED : PTHREAD_PROCESS_PRIVATE);
    pthread_mutex_init(&mutex, &kind);
    pthread_mutex_lock(&mutex);
    dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
    pthread_mutex_lock(&mutex);
}
