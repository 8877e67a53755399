/* Point-to-point calls that wait for each other. */
#include "verdict_modes.h"

static MPI_Comm deadlock_the_lower_half(void)
{
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank / 2, -rank, &half); /* reversed: a peer's number is rank % 2 */
    say_prepared();
    if (rank < 2)
        receive_from(rank % 2, 0, half);
    return half;
}

/* Ranks 0 and 1 deadlock in their half of a split, and the others wait for them. */
static void half_waiting(void)
{
    deadlock_the_lower_half();
}

/* The same, but the others compute. */
static void half_computing(void)
{
    deadlock_the_lower_half();
    compute_for_hours();
}

/* The same, but the others exchange messages. */
static void half_ping_pong(void)
{
    ping_pong_with(rank % 2, deadlock_the_lower_half());
}

/* Ranks 2 and 3 wait for each other, 1 waits for 2, and 0 for 1. */
static void chain(void)
{
    receive_from(rank == 3 ? 2 : right, 0, WORLD);
}

/* Small sends, which wait only because they are synchronous. */
static void ssend_ring(void)
{
    MPI_Ssend(out, 1, MPI_INT, right, 0, WORLD);
    receive_from(left, 0, WORLD);
}

/* Rank 1 sends on one communicator, and rank 2 receives on another. */
static void wrong_communicator(void)
{
    MPI_Comm solver = copy_of_world("solver");
    say_prepared();
    if (rank == 1)
        send_to(2, 5, solver);
    if (rank == 2)
        receive_from(1, 5, WORLD);
}

/* Rank 1's large send has tag 41, and rank 2 waits for tag 42. */
static void wrong_tag(void)
{
    if (rank == 1)
        MPI_Send(out, LARGE, MPI_INT, 2, 41, WORLD);
    if (rank == 2)
        MPI_Recv(in, LARGE, MPI_INT, 1, 42, WORLD, MPI_STATUS_IGNORE);
}

/* Ranks 1 and 3 each probe for the other's message. */
static void probe(void)
{
    if (rank % 2)
        MPI_Probe(4 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

static void await_rank_1_or_2(void)
{
    int which;
    MPI_Request requests[2];
    MPI_Irecv(&in[0], 1, MPI_INT, 1, 0, WORLD, &requests[0]);
    MPI_Irecv(&in[1], 1, MPI_INT, 2, 0, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &which, MPI_STATUS_IGNORE);
}

/* Rank 0 waits for either of ranks 1 and 2, and both wait for it. */
static void waitany_blocked(void)
{
    if (rank == 0)
        await_rank_1_or_2();
    if (rank == 1 || rank == 2)
        receive_from(0, 0, WORLD);
}

/* Not a cycle: rank 1 waits for rank 0, but rank 2 will end rank 0's wait. */
static void waitany_computing(void)
{
    if (rank == 0) {
        await_rank_1_or_2();
        send_to(1, 0, WORLD);
    } else if (rank == 1) {
        receive_from(0, 0, WORLD);
        send_to(0, 0, WORLD);
    } else if (rank == 2) {
        compute_for_hours();
        send_to(0, 0, WORLD);
    }
}

static void collect_results(void)
{
    for (int worker = 1; worker < size; worker++)
        receive_from(MPI_ANY_SOURCE, 0, WORLD);
    for (int worker = 1; worker < size; worker++)
        send_to(worker, 0, WORLD);
}

static void report_to_master(void)
{
    send_to(0, 0, WORLD);
    receive_from(0, 0, WORLD);
}

/* The master lacks only the result of rank 2, which reads a pipe that nobody writes to. */
static void worker_blocked(void)
{
    int ends[2];
    if (rank == 2 && pipe(ends) == 0 && read(ends[0], in, 1) < 0)
        perror("read");
    rank ? report_to_master() : collect_results();
}

/* The master lacks only the result of rank 2, which computes. */
static void worker_computing(void)
{
    if (rank == 2)
        compute_for_hours();
    rank ? report_to_master() : collect_results();
}

/* The master waits for one result more than there are workers, and they have all finished. */
static void workers_finished(void)
{
    if (rank != 0) {
        send_to(0, 0, WORLD);
        exit(MPI_Finalize());
    }
    for (int result = 0; result < size; result++)
        receive_from(MPI_ANY_SOURCE, 0, WORLD);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(half_waiting),
        MODE(half_computing),
        MODE(half_ping_pong),
        MODE(chain),
        MODE(ssend_ring),
        MODE(wrong_communicator),
        MODE(wrong_tag),
        MODE(probe),
        MODE(waitany_blocked),
        MODE(waitany_computing),
        MODE(worker_blocked),
        MODE(worker_computing),
        MODE(workers_finished),
        {0},
    };
    return run_mode(modes, argc, argv);
}
