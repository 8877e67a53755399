/* One process in each of the situations that a debugger can disturb or trip over.
   The argument names the situation. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline))

static volatile long counter;
static volatile sig_atomic_t signals;

static void ready(void) { dprintf(1, "ready 0 %d\n", getpid()); }

SEPARATE static void rest(void)
{
    ready();
    for (;;)
        pause();
}

SEPARATE static void spin(void)
{
    ready();
    for (;;)
        counter++;
}

/* A frame whose size is only known at run time cannot be unwound from sp and pc alone. */
SEPARATE static void wait_in_epoll(int extra)
{
    volatile char padding[extra];
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    padding[0] = epoll_ctl(set, EPOLL_CTL_ADD, 0, &event);
    ready();
    int result = epoll_wait(set, &event, 1, 600000);
    dprintf(1, "returned %d errno %d\n", result, result < 0 ? errno : 0);
}

SEPARATE static void wait_on_socket(void)
{
    int ends[2];
    char byte;
    struct timeval timeout = {600, 0};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    ready();
    long result = read(ends[0], &byte, 1);
    dprintf(1, "returned %ld errno %d\n", result, errno);
}

SEPARATE static void fill_pipe(void)
{
    static char data[1 << 20];
    int ends[2];
    if (pipe(ends) != 0)
        return;
    ready();
    dprintf(1, "returned %ld\n", (long)write(ends[1], data, sizeof data));
}

/* The parent of a vfork child is in state D until the child exits, here at a byte of input. */
SEPARATE static void stall(void)
{
    char byte;
    ready();
    if (vfork() == 0)
        _exit(read(0, &byte, 1) != 1);
    dprintf(1, "resumed\n");
}

static void count_signal(int number)
{
    if (number == SIGRTMIN)
        signals++;
    else
        dprintf(1, "counted %d\n", signals);
}

SEPARATE static void in_handler(int number)
{
    rest();
    counter = number;
}

SEPARATE static void fault(void)
{
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = in_handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&other, NULL);
    sigaction(SIGSEGV, &action, NULL);
    *(volatile int *)counter = 1;
}

SEPARATE static void smash(void)
{
    memset(__builtin_frame_address(0), 0x41, 64);
    rest();
}

/* A frame that claims to have been called by itself. */
SEPARATE static void loop_back(int depth)
{
    void **frame = __builtin_frame_address(0);
    if (depth)
        loop_back(0);
    frame[0] = frame;
    rest();
}

SEPARATE static long recurse(long depth)
{
    if (depth == 0)
        rest();
    return recurse(depth - 1) + counter;
}

SEPARATE static void large_frame(int marker)
{
    volatile char block[3 << 20];
    block[0] = marker;
    spin();
}

static void *resting_thread(void *unused)
{
    rest();
    return unused;
}

static void *quiet_thread(void *unused)
{
    pause();
    return unused;
}

static void *brief_thread(void *unused) { return unused; }

static void churn(void)
{
    ready();
    for (pthread_t thread;; pthread_join(thread, NULL))
        pthread_create(&thread, NULL, brief_thread, NULL);
}

SEPARATE static void with_values(int count, const char *label, double scale)
{
    struct { int x, y; } point = {3, 4};
    int small[3] = {count, count + 1, count + 2};
    rest();
    counter = point.x + small[0] + label[0] + scale;
}

/* Optimised, this keeps the value in a register that no call on the way to the kernel saves. */
SEPARATE static void in_register(void)
{
    long kept = 3L * getpid();
    ready();
    pause();
    counter = kept;
}

/* The same, in a sleep that is repeated for any time that the kernel says is left. */
SEPARATE static void with_remainder(void)
{
    long kept = 3L * getpid();
    struct timespec wanted = {3600, 0};
    ready();
    while (wanted.tv_sec) {
        struct timespec left = {0, 0};
        nanosleep(&wanted, &left);
        wanted = left;
    }
    counter = kept;
}

/* Unoptimised, a function that calls no other keeps its variables below the stack pointer. */
SEPARATE static void leaf(int given)
{
    int doubled = 2 * given;
    for (;;)
        counter += doubled;
}

/* Hardly ever out of a call that a stop would cut short. */
static void *drawing_thread(void *unused)
{
    static char drawn[64 << 20];
    for (;;)
        counter += getrandom(drawn, sizeof drawn, 0);
}

#define IS(name) (strcmp(argv[1], name) == 0)

int main(int argc, char **argv)
{
    pthread_t thread;
    if (IS("spin"))
        spin();
    else if (IS("epoll"))
        wait_in_epoll(argc * 100);
    else if (IS("socket"))
        wait_on_socket();
    else if (IS("pipe"))
        fill_pipe();
    else if (IS("stall"))
        stall();
    else if (IS("signals")) {
        signal(SIGRTMIN, count_signal);
        signal(SIGRTMIN + 1, count_signal);
        spin();
    } else if (IS("handler"))
        fault();
    else if (IS("corrupt"))
        smash();
    else if (IS("loop"))
        loop_back(1);
    else if (IS("deep"))
        recurse(50000);
    else if (IS("large"))
        large_frame(7);
    else if (IS("churn"))
        churn();
    else if (IS("values"))
        with_values(42, argc > 2 ? argv[2] : "halo", 0.5);
    else if (IS("register"))
        in_register();
    else if (IS("remainder"))
        with_remainder();
    else if (IS("drawing"))
        pthread_create(&thread, NULL, drawing_thread, NULL);
    else if (IS("leaf"))
        ready(), leaf(7);
    else if (IS("undumpable"))
        prctl(PR_SET_DUMPABLE, 0);
    else if (IS("crowd"))
        for (int i = 0; i < 200; i++)
            pthread_create(&thread, NULL, quiet_thread, NULL);
    else if (IS("headless")) {
        pthread_create(&thread, NULL, resting_thread, NULL);
        pthread_exit(NULL);
    }
    rest();
}
