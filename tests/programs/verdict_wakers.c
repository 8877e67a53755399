/* Healthy, though ranks 0 and 1 wait for each other: something other than a rank ends the wait,
   after the number of seconds in the second argument. */
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <time.h>

static int level, seconds;

#define MPI_Init(argc, argv) MPI_Init_thread(argc, argv, level, &level)
#include "verdict_modes.h"

static sem_t *due;
static int descriptor;
static volatile sig_atomic_t own_flag, *flag = &own_flag;
static sigjmp_buf escape;
static sigset_t alarms;

static void *shared(size_t bytes)
{
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static void *release(void *unused)
{
    send_to(1, 0, WORLD);
    return unused;
}

/* Rank 0 prepares, and then waits for rank 1's answer to a message that it has yet to send. */
static void cycle(void (*prepare)(void))
{
    if (rank == 0) {
        prepare();
        receive_from(1, 0, WORLD);
    } else if (rank == 1) {
        receive_from(0, 0, WORLD);
        send_to(0, 0, WORLD);
    }
}

static void in_thread(void *(*function)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
}

/* In a child, or in a process that is no longer one. It goes if the rank does. */
static void later(void (*act)(pid_t), int orphan)
{
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        if (orphan && fork())
            _exit(0);
        for (int left = seconds; left > 0 && kill(parent, 0) == 0; left--)
            sleep(1);
        act(parent);
        _exit(0);
    }
    if (orphan)
        waitpid(child, NULL, 0);
}

static void post(int unused) { sem_post(due); }
static void set_flag(int unused) { *flag = 1; }
static void leave(int unused) { siglongjmp(escape, 1); }
static void send_usr1(pid_t pid) { kill(pid, SIGUSR1); }
static void send_term(pid_t pid) { kill(pid, SIGTERM); }
static void send_byte(pid_t unused) { send(descriptor + 1, "", 1, MSG_NOSIGNAL); }
static void notify(union sigval unused) { release(NULL); }

static void *await_post(void *unused)
{
    while (sem_wait(due))
        continue;
    return release(unused);
}

static void *await_input(void *unused)
{
    char bytes[8];
    read(descriptor, bytes, sizeof bytes);
    return release(unused);
}

static void *await_alarm(void *unused)
{
    int number;
    sigwait(&alarms, &number);
    return release(unused);
}

static void *sleep_and_send(void *unused)
{
    sleep(seconds);
    return release(unused);
}

static void *compute_and_send(void *unused)
{
    for (time_t end = time(NULL) + seconds; time(NULL) < end;)
        compute(100000);
    return release(unused);
}

static void park_thread(int between_processes)
{
    due = between_processes ? shared(sizeof *due) : malloc(sizeof *due);
    sem_init(due, between_processes, 0);
    in_thread(await_post);
}

#define CYCLE(name, ...)                              \
    static void prepare_##name(void) { __VA_ARGS__; } \
    static void name(void) { cycle(prepare_##name); }

CYCLE(interval_timer, park_thread(0); signal(SIGALRM, post);
      setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {seconds}}, NULL))
CYCLE(posix_timer, timer_t timer;
      struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notify};
      timer_create(CLOCK_MONOTONIC, &event, &timer);
      timer_settime(timer, 0, &(struct itimerspec){.it_value = {seconds}}, NULL))
CYCLE(timerfd, descriptor = timerfd_create(CLOCK_MONOTONIC, 0);
      timerfd_settime(descriptor, 0, &(struct itimerspec){.it_value = {seconds}}, NULL);
      in_thread(await_input))
CYCLE(awaited_alarm, alarm(seconds); in_thread(await_alarm))
CYCLE(signal_from_child, park_thread(0); signal(SIGUSR1, post); later(send_usr1, 0))
CYCLE(usr1_from_outside, park_thread(0); signal(SIGUSR1, post); later(send_usr1, 1))
CYCLE(term_from_outside, park_thread(0); signal(SIGTERM, post); later(send_term, 1))
CYCLE(shared_semaphore, park_thread(1); later(post, 1))
CYCLE(socket_from_outside, int ends[2]; socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
      descriptor = dup2(ends[0], 500); dup2(ends[1], 501); later(send_byte, 1);
      in_thread(await_input))
/* These two send from a second thread, though they never asked MPI for the right. */
CYCLE(unasked_sleeper, in_thread(sleep_and_send))
CYCLE(unasked_worker, in_thread(compute_and_send))

static void poll_until_flag(void)
{
    for (int found = 0; !found && !*flag;)
        MPI_Iprobe(1, 9, WORLD, &found, MPI_STATUS_IGNORE);
    release(NULL);
}

static void poll_until_left(void)
{
    if (!sigsetjmp(escape, 1))
        for (int found = 0; !found; sleep(1))
            MPI_Iprobe(1, 9, WORLD, &found, MPI_STATUS_IGNORE);
    release(NULL);
}

static void *sleep_and_set(void *unused)
{
    sleep(seconds);
    set_flag(0);
    return unused;
}

CYCLE(flag_from_handler, signal(SIGALRM, set_flag); alarm(seconds); poll_until_flag())
CYCLE(flag_from_thread, in_thread(sleep_and_set); poll_until_flag())
CYCLE(flag_from_outside, flag = shared(sizeof *flag); later(set_flag, 1); poll_until_flag())
CYCLE(jump_from_handler, signal(SIGALRM, leave); alarm(seconds); poll_until_left())
CYCLE(deadline, int found = 0;
      for (double end = MPI_Wtime() + seconds; !found && MPI_Wtime() < end;)
          MPI_Iprobe(1, 9, WORLD, &found, MPI_STATUS_IGNORE);
      release(NULL))
CYCLE(paused, signal(SIGALRM, set_flag); alarm(seconds); while (!*flag) pause(); release(NULL))

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(interval_timer),    MODE(posix_timer),       MODE(timerfd),
        MODE(awaited_alarm),     MODE(signal_from_child), MODE(usr1_from_outside),
        MODE(term_from_outside), MODE(shared_semaphore),  MODE(socket_from_outside),
        MODE(unasked_sleeper),   MODE(unasked_worker),    MODE(flag_from_handler),
        MODE(flag_from_thread),  MODE(flag_from_outside), MODE(jump_from_handler),
        MODE(deadline),          MODE(paused),            {0},
    };
    const char *mode = argc > 1 ? argv[1] : "";
    sigaddset(&alarms, SIGALRM);
    if (!strcmp(mode, "awaited_alarm"))
        sigprocmask(SIG_BLOCK, &alarms, NULL);
    int single = !strncmp(mode, "unasked", 7) || !strncmp(mode, "flag", 4);
    level = single ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
    seconds = argc > 2 ? atoi(argv[2]) : 3600;
    return run_mode(modes, argc, argv);
}
