/* A program with several modes, chosen by its first argument. All are meant for four ranks. */
#include <stdlib.h>
#include <string.h>

#include "case.h"

#define WORLD MPI_COMM_WORLD
#define MODE(function) {#function, function}

struct mode {
    const char *name;
    void (*run)(void);
};

static inline void send_to(int peer, int tag, MPI_Comm comm)
{
    MPI_Send(out, 1, MPI_INT, peer, tag, comm);
}

static inline int receive_from(int peer, int tag, MPI_Comm comm)
{
    MPI_Status status;
    MPI_Recv(in, 1, MPI_INT, peer, tag, comm, &status);
    return status.MPI_SOURCE;
}

static inline void compute(long steps)
{
    for (volatile long i = 0; i < steps; i++)
        continue;
}

static inline void compute_for_hours(void)
{
    compute(1L << 46);
}

static inline void ping_pong_with(int peer, MPI_Comm comm)
{
    if (rank % 2 == 0)
        send_to(peer, 0, comm);
    for (;;) {
        receive_from(peer, 0, comm);
        send_to(peer, 0, comm);
    }
}

static inline MPI_Comm copy_of_world(const char *name)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_name(comm, name);
    return comm;
}

/* A rank that returns from its mode waits for the others in a barrier. */
static int run_mode(const struct mode *mode, int argc, char **argv)
{
    while (mode->name && (argc < 2 || strcmp(mode->name, argv[1])))
        mode++;
    if (!mode->name) {
        fprintf(stderr, "%s: no such mode\n", argv[0]);
        return 2;
    }
    start(&argc, &argv);
    mode->run();
    MPI_Barrier(WORLD);
    return MPI_Finalize();
}
