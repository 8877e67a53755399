/* Healthy for ever, on any even number of ranks, with no loop counter to give that away. */
#include "verdict_modes.h"

/* Pairs of ranks, which a sample often finds both receiving. */
static void ping_pong(void)
{
    ping_pong_with(rank ^ 1, WORLD);
}

static void start_exchange(MPI_Request requests[4])
{
    MPI_Irecv(&in[0], 64, MPI_INT, left, 0, WORLD, &requests[0]);
    MPI_Irecv(&in[64], 64, MPI_INT, right, 1, WORLD, &requests[1]);
    MPI_Isend(out, 64, MPI_INT, right, 0, WORLD, &requests[2]);
    MPI_Isend(out, 64, MPI_INT, left, 1, WORLD, &requests[3]);
}

/* An exchange with both neighbours. */
static void halo(void)
{
    MPI_Request requests[4];
    MPI_Status statuses[4];
    for (;;) {
        start_exchange(requests);
        MPI_Waitall(4, requests, statuses);
    }
}

/* The same, polling with MPI_Test. */
static void polled_halo(void)
{
    MPI_Request requests[4];
    for (;;) {
        start_exchange(requests);
        for (int which = 0, done; which < 4; which += done)
            MPI_Test(&requests[which], &done, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 answers whoever asks. */
static void master_and_workers(void)
{
    while (rank == 0)
        send_to(receive_from(MPI_ANY_SOURCE, 0, WORLD), 0, WORLD);
    for (;;) {
        send_to(0, 0, WORLD);
        receive_from(0, 0, WORLD);
    }
}

/* A ring of messages that each take a while to copy. */
static void large_messages(void)
{
    enum { BYTES = 16 << 20 };
    char *from = calloc(BYTES, 1), *to = malloc(BYTES);
    for (;;)
        MPI_Sendrecv(from, BYTES, MPI_CHAR, right, 0, to, BYTES, MPI_CHAR, left, 0, WORLD,
                     MPI_STATUS_IGNORE);
}

/* No rank waits. */
static void compute_only(void)
{
    compute_for_hours();
}

/* Nearly always asleep. */
static void sleep_and_barrier(void)
{
    for (;;) {
        usleep(20000);
        MPI_Barrier(WORLD);
    }
}

/* One-sided, so nothing passes through the message queues. */
static void fences(void)
{
    int *memory;
    MPI_Win window;
    MPI_Win_allocate(64, sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    say_prepared();
    for (;;) {
        MPI_Win_fence(0, window);
        MPI_Put(out, 1, MPI_INT, right, 0, 1, MPI_INT, window);
    }
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(ping_pong),
        MODE(halo),
        MODE(polled_halo),
        MODE(master_and_workers),
        MODE(large_messages),
        MODE(compute_only),
        MODE(sleep_and_barrier),
        MODE(fences),
        {0},
    };
    return run_mode(modes, argc, argv);
}
