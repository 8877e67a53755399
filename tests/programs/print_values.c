/* Ranks that sleep with known values. Rank 1 is the odd one, and is in another function. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node { int id; struct node *next; };
struct grid { int nx, ny; double *cells; };
enum phase { SETUP, SOLVE };

int total = 7, shadowed = 1;
static int hidden = 11;
double field[100000], plane[400][400];
enum phase phase = SOLVE;
__thread int own = 3;

static void *help(void *started) {
    int helper = 5, n = -1;
    pthread_barrier_wait(started);
    pause();
    return (void *)(long)(helper + n);
}

static void ready(int number) {
    printf("ready %d %d\n", number, getpid());
    fflush(stdout);
    pause();
}

static void refine(int number, int n) {
    int only_here = 9;
    ready(number);
}

static void solve(int number, int n) {
    int a[6] = {0, 10, 20, 30, 40, 50}, i = 2, shadowed = 2;
    struct node last = {number, NULL}, first = {100, &last}, *p = &first;
    struct grid grid = {64, 32, malloc(64)};
    const char *label = "halo", *password = "correct-horse", *inherited = getenv("PLAIN");
    char *copy = strdup(getenv("API_TOKEN") ?: ""), *wild = (char *)0xdeadbeef000;
    if (number == 1) refine(number, 240);
    ready(number);
}

int main(void) {
    int rank = atoi(getenv("OMPI_COMM_WORLD_RANK") ?: "0"), size = 4, count = 12, i = 1;
    int deep[200000];
    pthread_t thread;
    pthread_barrier_t started;
    for (int k = 0; k < 200000; k++) deep[k] = field[k / 2] = k;
    pthread_barrier_init(&started, NULL, 2);
    pthread_create(&thread, NULL, help, &started);
    pthread_barrier_wait(&started);
    solve(rank, 20);
    return hidden;
}
