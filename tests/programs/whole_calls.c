/* whole_calls CALL COUNTS [MILLISECONDS]: repeats one system call for ever, with that much
   computing before each. It keeps two 64-bit numbers in the file COUNTS: the calls made, and those
   whose result it never gets when left alone. It has no signal handlers. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20, WAIT_MILLISECONDS = 200 };
static char block[16 * MEGABYTE];
static struct { long calls, wrong; } *counts;
static const struct timespec a_while = {0, WAIT_MILLISECONDS * 1000000};
static int from, to;

static void need(int met, const char *what)
{
    if (!met)
        perror(what), exit(2);
}

/* Gives `near`, whose other end a child empties or fills for as long as this process lives. */
static int served(int near, int far, int fill, int microseconds)
{
    if (fork() == 0) {
        close(near);
        while ((fill ? write(far, block, 65536) : read(far, block, 65536)) > 0)
            usleep(microseconds);
        _exit(0);
    }
    close(far);
    return near;
}

static int drained_pipe(int microseconds)
{
    int ends[2];
    need(pipe(ends) == 0, "pipe");
    return served(ends[1], ends[0], 0, microseconds);
}

static int served_socket(int fill)
{
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "socketpair");
    return served(ends[0], ends[1], fill, 0);
}

static int full_file(void)
{
    int file = fileno(tmpfile());
    need(write(file, block, sizeof block) == sizeof block, "write");
    return file;
}

static long sleeps(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A wait that was woken before its time has begun its timeout again, or has failed. */
#define IN_ONE_SLEEP(result) ({ long before = sleeps(); (result) && sleeps() - before <= 1; })
#define FIRST(set_up) do { static int done; if (!done) done = 1, (set_up); } while (0)

static int call_write(void)
{
    FIRST(to = drained_pipe(0));
    return write(to, block, sizeof block) == sizeof block;
}

static int call_send(void)
{
    FIRST(to = served_socket(0));
    return send(to, block, sizeof block, 0) == sizeof block;
}

static int call_pwritev2(void)
{
    FIRST(to = drained_pipe(20000));
    return pwritev2(to, &(struct iovec){block, MEGABYTE}, 1, -1, 0) == MEGABYTE;
}

static int call_copy(void)
{
    FIRST((from = full_file(), to = fileno(tmpfile())));
    return copy_file_range(from, &(off_t){0}, to, &(off_t){0}, sizeof block, 0) == sizeof block;
}

static int call_sendfile(void)
{
    FIRST((from = full_file(), to = served_socket(0)));
    return sendfile(to, from, &(off_t){0}, sizeof block) == sizeof block;
}

static int call_urandom(void)
{
    FIRST(from = open("/dev/urandom", O_RDONLY));
    return read(from, block, sizeof block) == sizeof block;
}

/* Unlike a read, this shows in no counter of /proc. */
static int call_getrandom(void) { return getrandom(block, sizeof block, 0) == sizeof block; }

static int call_waitall(void)
{
    FIRST(from = served_socket(1));
    return recv(from, block, sizeof block, MSG_WAITALL) == sizeof block;
}

static int call_terminal(void)
{
    FIRST((need(openpty(&from, &to, NULL, NULL, NULL) == 0, "openpty"), served(to, from, 0, 0)));
    return write(to, block, MEGABYTE) == MEGABYTE;
}

static void *wait_for_ever(void *unused)
{
    struct epoll_event event;
    for (int poller = epoll_create(1);; counts->wrong++)
        epoll_wait(poller, &event, 1, -1);
}

/* The kernel drops an ignored SIGCHLD, unless the thread that forked is being traced. */
static int call_sigchld(void)
{
    pthread_t thread;
    FIRST(pthread_create(&thread, NULL, wait_for_ever, NULL));
    if (fork() == 0)
        _exit(0);
    return wait(NULL) > 0;
}

/* The same, from a thread that never sleeps. */
static int call_sigchld_polled(void)
{
    pthread_t thread;
    FIRST(pthread_create(&thread, NULL, wait_for_ever, NULL));
    if (fork() == 0)
        usleep(150000), _exit(0);
    while (waitpid(-1, NULL, WNOHANG) == 0)
        ;
    return 1;
}

/* The array's size is not constant, so this frame cannot be unwound without the frame pointer. */
static int is_on_time(int most)
{
    struct epoll_event events[most];
    FIRST(from = epoll_create(1));
    return IN_ONE_SLEEP(epoll_wait(from, events, most, WAIT_MILLISECONDS) == 0);
}

static int call_timeout(void) { return is_on_time(counts->calls % 7 + 1); }

static int call_select(void)
{
    return IN_ONE_SLEEP(pselect(0, NULL, NULL, NULL, &a_while, NULL) == 0);
}

static int call_socket_timeout(void)
{
    int ends[2];
    struct timeval limit = {0, WAIT_MILLISECONDS * 1000};
    FIRST((socketpair(AF_UNIX, SOCK_STREAM, 0, ends), from = ends[0],
           setsockopt(from, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit)));
    return IN_ONE_SLEEP(read(from, block, 1) == -1 && errno == EAGAIN);
}

static int call_sigtimedwait(void)
{
    sigset_t none;
    sigemptyset(&none);
    return IN_ONE_SLEEP(sigtimedwait(&none, NULL, &a_while) == -1 && errno == EAGAIN);
}

static int call_nanosleep(void)
{
    struct timespec left = a_while;
    return nanosleep(&left, &left) == 0 && left.tv_nsec == a_while.tv_nsec;
}

/* One of two events is ready, so a wait that is cut short gives that one. */
static int call_aio(void)
{
    static aio_context_t context;
    struct io_event events[2];
    FIRST((from = full_file(), need(syscall(SYS_io_setup, 4, &context) == 0, "io_setup")));
    struct iocb request = {.aio_fildes = from, .aio_buf = (size_t)block, .aio_nbytes = 4096};
    need(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1, "io_submit");
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    long count = syscall(SYS_io_getevents, context, 2, 2, events, &a_while);
    clock_gettime(CLOCK_MONOTONIC, &end);
    long waited = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
    return count == 1 && waited >= a_while.tv_nsec;
}

static int call_io_uring(void)
{
    static struct io_uring_params parameters;
    struct io_uring_getevents_arg limit = {.ts = (size_t)&a_while};
    FIRST(need((from = syscall(SYS_io_uring_setup, 4, &parameters)) >= 0, "io_uring_setup"));
    int flags = IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG;
    return syscall(SYS_io_uring_enter, from, 0, 1, flags, &limit, sizeof limit) == -1 && errno == ETIME;
}

static void compute(double milliseconds)
{
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do
        clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1e3 + (now.tv_nsec - start.tv_nsec) / 1e6 < milliseconds);
}

#define CALL(name) {#name, call_##name}
static const struct { const char *name; int (*make)(void); } calls[] = {
    CALL(write), CALL(send), CALL(pwritev2), CALL(copy), CALL(sendfile), CALL(urandom),
    CALL(getrandom), CALL(waitall), CALL(terminal), CALL(sigchld), CALL(sigchld_polled),
    CALL(timeout), CALL(select), CALL(socket_timeout), CALL(sigtimedwait), CALL(nanosleep),
    CALL(aio), CALL(io_uring), {NULL},
};

int main(int argc, char **argv)
{
    int index = 0, file = open(argv[2], O_RDWR);
    while (calls[index].name && strcmp(calls[index].name, argv[1]) != 0)
        index++;
    need(calls[index].name && file >= 0 && ftruncate(file, sizeof *counts) == 0, "the arguments");
    counts = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    calls[index].make(); /* so that the rest meet no page faults */
    dprintf(1, "ready 0 %d\n", getpid());
    for (;; counts->calls++) {
        if (argc > 3)
            compute(atof(argv[3]));
        if (!calls[index].make())
            counts->wrong++;
    }
}
