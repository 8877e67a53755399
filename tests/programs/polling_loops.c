/* Loops that poll for a message that never comes. Each runs in a child, once that is continued. */
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MODE(name) __attribute__((noinline)) void name(void)
#define TEST(request, flag) MPI_Test(request, flag, MPI_STATUS_IGNORE)
#define PROBE(flag) MPI_Iprobe(MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, flag, MPI_STATUS_IGNORE)

MPI_Request r[4];
int peers = 4, never, shared_flag, cells[64];
long polls;
double total;
unsigned long seed = 1, *cursor = &seed;
volatile sig_atomic_t stop;

__attribute__((noinline)) void work(void) { total = total * 0.5 + 1; }
__attribute__((noinline)) int check(MPI_Request *one) { int f; TEST(one, &f); return f; }
__attribute__((noinline)) void pass_on(int *f) { TEST(r, f); }
__attribute__((noinline)) void count(long n) { for (volatile long i = 0; i < n; i++); }
__attribute__((noinline)) void nap(void) { usleep(100); }
__attribute__((noinline)) void progress(int block) { int f; do TEST(r, &f); while (block && !f); }
__attribute__((noinline)) void advance(int done) {
    do { int f; TEST(r, &f); if (f) done = 1; } while (!done);
}
void *watch(void *context) { pause(); ((volatile int *)context)[2] = 1; return NULL; }

MODE(idle_spin) { int f = 0; while (!f) TEST(r, &f); }
MODE(idle_sleep) { int f = 0; while (!f) { MPI_Testall(4, r, &f, MPI_STATUSES_IGNORE); usleep(500); } }
MODE(idle_global) { while (!shared_flag) { TEST(r, &shared_flag); polls++; sched_yield(); } }
MODE(idle_wrapper) { while (!check(r)) nap(); }
MODE(idle_tail) { int f; do pass_on(&f); while (!f); }
MODE(idle_any) { int f, i; do MPI_Testany(4, r, &i, &f, MPI_STATUS_IGNORE); while (i == MPI_UNDEFINED); }
MODE(idle_some) {
    int left = peers, n, which[4];
    while (left > 0) { MPI_Testsome(4, r, &n, which, MPI_STATUSES_IGNORE); left -= n; }
}
MODE(idle_either) { for (;;) { int a, b; TEST(r, &a); PROBE(&b); if (a || b) break; } }
MODE(idle_both) {
    int a = 0, b = 0;
    while (!a || !b) { if (!a) TEST(r, &a); if (!b) TEST(r + 1, &b); }
}
MODE(idle_backoff) {
    int f, delay = 1;
    for (long n = 1;; n++) {
        TEST(r, &f);
        if (f) break;
        if (n % 100 == 0) { usleep(delay); if (delay < 500) delay *= 2; }
    }
}
MODE(idle_peers) {
    for (;;) for (int i = 0; i < peers; i++) { int f; TEST(&r[i], &f); if (f) return; }
}
MODE(idle_all) {
    int n = peers, all = 0;
    while (!all) { all = 1; for (int i = 0; i < n; i++) { int f; TEST(&r[i], &f); if (!f) all = 0; } }
}
MODE(idle_count) {
    int n = peers, finished = 0, *done = calloc(n, sizeof *done);
    while (finished < n)
        for (int i = 0; i < n; i++)
            if (!done[i]) { TEST(&r[i], &done[i]); if (done[i]) finished++; }
}
MODE(idle_events) {
    int running = 1, f, word;
    while (running) {
        if (PROBE(&f) != MPI_SUCCESS) abort();
        if (!f) continue;
        MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (word) work(); else running = 0;
    }
}

MODE(busy_float) { int f = 0; double x = 1; while (!f) { x = x * 0.5 + 1; TEST(r, &f); } total = x; }
MODE(busy_integer) { int f = 0; while (!f) { seed = seed * 69069 + 1; TEST(r, &f); } }
MODE(busy_sum) { int f = 0; long s = 0; for (long i = 0; !f; i++) { s += i; TEST(r, &f); } polls = s; }
MODE(busy_array) { int f = 0; for (unsigned i = 0; !f; i++) { cells[i % 64]++; TEST(r, &f); } }
MODE(busy_pointer) { while (!check(r)) *cursor = *cursor * 3 + 1; }
MODE(busy_chase) { int i = 0; while (!check(r)) i = cells[i]; polls = i; }
MODE(busy_largest) {
    int most = 0;
    for (unsigned i = 0; !check(r); i++) if (cells[i % 64] > most) most = cells[i % 64];
    polls = most;
}
MODE(busy_call) { while (!check(r)) work(); }
MODE(busy_rarely) { int f = 0; for (long i = 0; !f; i++) { TEST(r, &f); if (i % 100000 == 0) work(); } }
MODE(busy_search) {
    for (long n = 2; !check(r); n++) { int d = 2; while (d < 9 && d < peers + n) d++; polls += d == n; }
}
MODE(busy_counting) { int f = 0; while (!f) { TEST(r, &f); for (volatile int i = 0; i < 9999; i++); } }
MODE(busy_counting_callee) { while (!check(r)) count(peers * 1000); }
MODE(busy_otherwise) { for (;;) { int f; PROBE(&f); if (f) usleep(1); else work(); } }
MODE(busy_bounded) { int f = 0; for (long i = 0; i < 1L << 50 && !f; i++) TEST(r, &f); }
MODE(busy_clock) { int f = 0; double t = MPI_Wtime(); while (!f && MPI_Wtime() - t < 1e6) TEST(r, &f); }
MODE(busy_time) { time_t end = time(NULL) + 100000; while (!check(r) && time(NULL) < end) nap(); }
MODE(busy_handler) { int f = 0; while (!f && !stop) TEST(r, &f); }
MODE(busy_thread) {
    struct { long other; volatile int quit; } context = {0, 0};
    pthread_t thread;
    int f;
    pthread_create(&thread, NULL, watch, &context);
    while (!context.quit) { TEST(r, &f); if (f) context.quit = 1; }
}
MODE(busy_unblocking) { for (;;) { progress(never); work(); } }
MODE(busy_once) { for (;;) { advance(!never); work(); } }

MODE(none_sleep) { check(r); for (;;) usleep(1000); }
MODE(none_wait) { check(r); MPI_Wait(r, MPI_STATUS_IGNORE); }

#define M(name) {#name, name}
struct { const char *name; void (*run)(void); } modes[] = {
    M(idle_spin), M(idle_sleep), M(idle_global), M(idle_wrapper), M(idle_tail), M(idle_any),
    M(idle_some), M(idle_either), M(idle_backoff), M(idle_peers), M(idle_all), M(idle_count),
    M(idle_events), M(busy_float), M(busy_integer), M(busy_sum), M(busy_array), M(busy_call),
    M(busy_rarely), M(busy_search), M(busy_otherwise), M(busy_bounded), M(busy_clock),
    M(busy_time), M(busy_handler), M(busy_thread), M(busy_unblocking), M(busy_once),
    M(idle_both), M(busy_pointer), M(busy_chase), M(busy_largest), M(none_sleep), M(none_wait),
    M(busy_counting), M(busy_counting_callee),
};

int main(int argc, char **argv) {
    static int words[4];
    MPI_Init(&argc, &argv);
    for (int i = 0; i < 4; i++) MPI_Irecv(&words[i], 1, MPI_INT, 0, i, MPI_COMM_WORLD, &r[i]);
    /* A copy of this process for each mode costs much less than starting MPI again. */
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        int pid = fork();
        if (pid == 0) { raise(SIGSTOP); modes[i].run(); abort(); }
        waitpid(pid, NULL, WUNTRACED);
        printf("mode %s %d\n", modes[i].name, pid);
    }
    printf("ready 0 %d\n", getpid());
    fflush(stdout);
    pause();
}
