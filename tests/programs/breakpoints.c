/* Calls a function for ever, under a storm of signals. It prints the call's return address, and
   exits if it ever gets a wrong result. A stray SIGTRAP kills it. */
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

static volatile long ticks;

static void tick(int number) { ticks += number > 0; }

__attribute__((noinline)) static long next(long count)
{
    if (count == 0)
        dprintf(1, "returns to %p\nready 0 %d\n", __builtin_return_address(0), getpid());
    return count + 1;
}

int main(void)
{
    signal(SIGALRM, tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    for (volatile long count = 0, check = 0;;)
        if ((count = next(count)) != ++check)
            return 1;
}
