/* Healthy. A rank is inside MPI, at work in the program's own code, for the number of seconds in
   the second argument. */
#include <signal.h>
#include <time.h>

#include "verdict_modes.h"

static int seconds;

static void work(void)
{
    for (time_t end = time(NULL) + seconds; rank == 0 && time(NULL) < end;)
        compute(100000);
}

static int work_on_delete(MPI_Comm comm, int key, void *value, void *state)
{
    work();
    return MPI_Barrier(WORLD);
}

static int sleep_on_delete(MPI_Comm comm, int key, void *value, void *state)
{
    sleep(rank == 0 ? seconds : 0);
    return MPI_Barrier(WORLD);
}

static void hook(MPI_Comm comm, MPI_Comm_delete_attr_function *function)
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, function, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
}

static void finalize_computes(void) { hook(MPI_COMM_SELF, work_on_delete); }
static void finalize_sleeps(void) { hook(MPI_COMM_SELF, sleep_on_delete); }

static void free_computes(void)
{
    MPI_Comm comm = copy_of_world("files");
    hook(comm, work_on_delete);
    say_prepared();
    MPI_Comm_free(&comm);
}

static void combine(void *from, void *to, int *count, MPI_Datatype *type)
{
    work();
    seconds = 0;
}

/* The others go on to the barrier. */
static void reduction(void)
{
    MPI_Op operation;
    MPI_Op_create(combine, 1, &operation);
    MPI_Reduce(out, in, 1, MPI_INT, operation, 0, WORLD);
}

static void on_error(MPI_Comm *comm, int *code, ...) { work(); }

static void error_handler(void)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    if (rank == 0)
        receive_from(size, 0, WORLD);
}

static void checkpoint(int unused) { work(); }

/* A handler interrupts rank 0 in a barrier, so that rank 1's large message cannot be received. */
static void signal_handler(void)
{
    MPI_Request request;
    int pid = getpid();
    signal(SIGXCPU, checkpoint);
    if (rank == 0)
        MPI_Irecv(in, LARGE, MPI_INT, 1, 0, WORLD, &request);
    MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD);
    if (rank == 1) {
        usleep(100000);
        kill(pid, SIGXCPU);
        say_prepared();
        MPI_Send(out, LARGE, MPI_INT, 0, 0, WORLD);
    }
    MPI_Barrier(WORLD);
    if (rank == 0)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void pause_for_debugger(int unused) { sleep(seconds); }

/* The signal is one that kills, but this handler returns. */
static void fatal_handler(void)
{
    signal(SIGFPE, pause_for_debugger);
    if (rank == 0)
        raise(SIGFPE);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    static const struct mode modes[] = {
        MODE(finalize_computes), MODE(finalize_sleeps), MODE(free_computes), MODE(reduction),
        MODE(error_handler),     MODE(signal_handler),  MODE(fatal_handler), {0},
    };
    seconds = argc > 2 ? atoi(argv[2]) : 3600;
    return run_mode(modes, argc, argv);
}
