/* leaves WAY: sleeps in syscall(), which on Arm keeps its return address in a register.
   The way `clock` instead calls through PLT stubs and into the vDSO, for ever. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline, noclone))
#define IS(name) (strcmp(argv[1], name) == 0)
#define SLEEP(size) (sink = syscall(SYS_write, ends[1], data, size))

static char data[4 << 20];
static int ends[2];
static volatile long sink;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

SEPARATE static void returned(void) { SLEEP(0); }
SEPARATE static void once(void) { SLEEP(sizeof data); }
SEPARATE static void twice(void) { SLEEP(0), SLEEP(sizeof data); }
SEPARATE static void locks(void) { pthread_mutex_lock(&mutex), sink = pthread_mutex_lock(&mutex); }

int main(int argc, char **argv)
{
    sink = pipe(ends);
    dprintf(1, "ready 0 %d\n", getpid());
    returned();
    if (IS("once"))
        once();
    else if (IS("twice"))
        twice();
    else if (IS("clock"))
        for (struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now) == 0;)
            sink = strlen(argv[sink & 1]);
    else if (IS("locks"))
        locks();
    else
        SLEEP(sizeof data);
    return sink;
}
