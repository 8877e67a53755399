/* Rank 1 is held up outside MPI, and the rest wait for it. Files go in the working directory. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "verdict_modes.h"

static const char *library;

/* Killed. The launcher notices unless a wrapper lives on. */
static void dead(void)
{
    MPI_Barrier(WORLD); /* so that the other ranks have printed their lines */
    say_prepared();
    if (rank == 1)
        raise(SIGKILL);
}

/* Stopped by a signal. */
static void stopped(void)
{
    if (rank == 1)
        raise(SIGSTOP);
}

static void await_debugger(int number)
{
    (void)number;
    for (;;)
        sleep(1);
}

/* Crashed, into a handler that sleeps for ever. */
static void crashed(void)
{
    int *volatile nowhere = NULL;
    signal(SIGSEGV, await_debugger);
    if (rank == 1)
        *nowhere = 1;
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t both_hold_one;

static void *take_both(void *first)
{
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(first == &locks[0] ? &locks[1] : &locks[0]);
    return NULL;
}

/* Two threads take two mutexes in opposite orders. */
static void mutexes(void)
{
    pthread_t thread;
    if (rank != 1)
        return;
    pthread_barrier_init(&both_hold_one, NULL, 2);
    pthread_create(&thread, NULL, take_both, &locks[1]);
    take_both(&locks[0]);
}

/* Waits for a lock on a file, which rank 0 holds until after the barrier. */
static void file_lock(void)
{
    int file = open("results.lock", O_RDWR | O_CREAT, 0600);
    if (rank == 0)
        flock(file, LOCK_EX);
    MPI_Barrier(WORLD);
    say_prepared();
    if (rank == 1)
        flock(file, LOCK_EX);
}

/* Opens a FIFO that has no writer. */
static void fifo(void)
{
    if (rank != 1)
        return;
    mkfifo("input.fifo", 0600);
    open("input.fifo", O_RDONLY);
}

/* In state D, as the parent of a vfork is until the child ends. */
static void uninterruptible(void)
{
    if (rank == 1 && vfork() == 0)
        for (;;)
            pause();
}

static void call_library(const char *name)
{
    void (*function)(void) = (void (*)(void))dlsym(dlopen(library, RTLD_NOW), name);
    function();
}

/* Asleep in the library that the last argument names, as for a long kernel on a GPU. */
static void gpu_blocking(void)
{
    if (rank == 1)
        call_library("cuEventSynchronize");
}

/* Spinning in that library. */
static void gpu_spinning(void)
{
    if (rank == 1)
        call_library("cuCtxSynchronize");
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(dead),
        MODE(stopped),
        MODE(crashed),
        MODE(mutexes),
        MODE(file_lock),
        MODE(fifo),
        MODE(uninterruptible),
        MODE(gpu_blocking),
        MODE(gpu_spinning),
        {0},
    };
    library = argv[argc - 1];
    return run_mode(modes, argc, argv);
}
