/* A ring of receives, beside what many programs have and none of which can end it. */
#include <pthread.h>
#include <signal.h>

#include "verdict_modes.h"

static void ring(void) { receive_from(left, 0, WORLD); }

static void openmp_pool(void)
{
#pragma omp parallel num_threads(3)
    compute(1000);
    ring();
}

/* The other threads wait for the master within the region. */
static void openmp_barrier(void)
{
#pragma omp parallel num_threads(2)
    {
#pragma omp master
        ring();
#pragma omp barrier
        compute(1000);
    }
}

static void *await_work(void *unused)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (;;)
        pthread_cond_wait(&work, &lock);
    return unused;
}

static void thread_pool(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, await_work, NULL);
    ring();
}

static void report_crash(int number) { _exit(128 + number); }

static void crash_handlers(void)
{
    signal(SIGSEGV, report_crash);
    signal(SIGFPE, report_crash);
    signal(SIGPIPE, SIG_IGN);
    ring();
}

static void idle_child(void)
{
    popen("cat >/dev/null", "w");
    ring();
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(openmp_pool),    MODE(openmp_barrier), MODE(thread_pool),
        MODE(crash_handlers), MODE(idle_child),     {0},
    };
    return run_mode(modes, argc, argv);
}
