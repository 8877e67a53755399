/* Four ranks that do what rank 0 is told, so that padbpy can see where the library keeps it.

   The first argument is a socket. Each rank first says its number there. Rank 0 then reads orders,
   and answers each with a number once all have obeyed. Between orders it sleeps, and the others
   poll. The second argument is a file, for which a rank that is told to hold waits. */
#define _DEFAULT_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RANKS = 4, ROOM = 1 << 22, MOST = 4096, SPOILT = 6, LONGEST = 1 << 14 };
static int rank, started, spoilt;
static unsigned *spoilt_words[SPOILT], before[SPOILT][LONGEST], noise[SPOILT][LONGEST];
static char in[ROOM], out[ROOM], *release;
static MPI_Comm control, comms[16];
static MPI_Datatype types[4];
static MPI_Request requests[MOST];
static MPI_Message message;
static struct { char word[16]; long actor, comm, peer, tag, count, type; } order;

static int is(const char *word) { return !strcmp(order.word, word); }

/* In the order of COMMUNICATORS in probe.py. */
static void make_communicators(void)
{
    static const int shuffle[RANKS] = {2, 0, 3, 1};
    static const char *names[] = {"copy", "reversed", "shuffled", "half", "bridge", "single"};
    MPI_Comm spare;
    comms[0] = MPI_COMM_WORLD;
    comms[1] = MPI_COMM_SELF;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[2]);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[3]);
    MPI_Comm_split(MPI_COMM_WORLD, 0, shuffle[rank], &comms[4]);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &comms[5]);
    if (rank % 2) /* so that the two sides of the bridge choose different ids */
        MPI_Comm_dup(comms[5], &spare);
    MPI_Intercomm_create(comms[5], 0, MPI_COMM_WORLD, 1 - rank % 2, 99, &comms[6]);
    MPI_Comm_dup(MPI_COMM_SELF, &comms[7]);
    for (int i = 0; i < 6; i++)
        MPI_Comm_set_name(comms[2 + i], names[i]);
}

/* In the order of TYPE_SIZES in probe.py. */
static void make_types(void)
{
    types[0] = MPI_CHAR;
    types[1] = MPI_INT;
    MPI_Type_vector(3, 2, 5, MPI_DOUBLE, &types[2]);
    MPI_Type_contiguous(7, MPI_SHORT, &types[3]);
    MPI_Type_commit(&types[2]);
    MPI_Type_commit(&types[3]);
}

/* Fill the requests that will be used next with noise, to show what the library leaves unwritten.
   A free object has the address of the next in its second word, so the noise starts after that. */
static void spoil(char *object, long size)
{
    for (spoilt = 0; object && spoilt < SPOILT; object = ((char **)object)[1], spoilt++) {
        unsigned *words = spoilt_words[spoilt] = (unsigned *)((char **)object + 2);
        for (int i = 0; i < size / 4 - 4 && i < LONGEST; i++) {
            before[spoilt][i] = words[i];
            words[i] = noise[spoilt][i] = (rand() ^ (unsigned)rand() << 8) | 0x81818181;
        }
    }
}

/* The library may count on what a free request held, so that replaces any noise that is left. */
static void mend(void)
{
    while (spoilt && spoilt--)
        for (int i = 0; i < LONGEST && noise[spoilt][i]; i++)
            if (spoilt_words[spoilt][i] == noise[spoilt][i])
                spoilt_words[spoilt][i] = before[spoilt][i];
}

static long start(MPI_Comm comm, int peer, int tag, int count, MPI_Datatype type)
{
    MPI_Request *request = &requests[started];
    if (is("irecv"))
        MPI_Irecv(in, count, type, peer, tag, comm, request);
    else if (is("isend"))
        MPI_Isend(out, count, type, peer, tag, comm, request);
    else if (is("issend"))
        MPI_Issend(out, count, type, peer, tag, comm, request);
    else if (is("recv_init"))
        MPI_Recv_init(in, count, type, peer, tag, comm, request);
    else if (is("ssend_init"))
        MPI_Ssend_init(out, count, type, peer, tag, comm, request);
    else if (is("ibcast"))
        MPI_Ibcast(in, count, type, peer, comm, request);
    else
        MPI_Abort(MPI_COMM_WORLD, 2);
    started++;
    return (unsigned)*request;
}

static long obey(void)
{
    int found = 0, *limit, peer = order.peer, tag = order.tag, count = order.count;
    MPI_Comm comm = comms[order.comm];
    MPI_Datatype type = types[order.type];
    if (is("spoil"))
        spoil(*(char **)order.peer, order.count);
    else if (is("mend"))
        mend();
    else if (is("sleep"))
        usleep(1000 * count);
    else if (is("hold"))
        while (unlink(release))
            usleep(2000);
    else if (is("comm"))
        return (unsigned)comm;
    else if (is("type"))
        return (unsigned)type;
    else if (is("tag_limit"))
        return MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &limit, &found), *limit;
    else if (is("start"))
        MPI_Start(&requests[started - 1]);
    else if (is("cancel"))
        MPI_Cancel(&requests[started - 1]);
    else if (is("test"))
        for (int i = 0; i < count && !found; i++)
            MPI_Test(&requests[started - 1], &found, MPI_STATUS_IGNORE);
    else if (is("iprobe"))
        for (int i = 0; i < count && !found; i++)
            MPI_Iprobe(peer, tag, comm, &found, MPI_STATUS_IGNORE);
    else if (is("probe"))
        MPI_Probe(peer, tag, comm, MPI_STATUS_IGNORE);
    else if (is("mprobe"))
        MPI_Mprobe(peer, tag, comm, &message, MPI_STATUS_IGNORE);
    else if (is("mrecv"))
        MPI_Mrecv(in, count, type, &message, MPI_STATUS_IGNORE);
    else if (is("send"))
        MPI_Send(out, count, type, peer, tag, comm);
    else if (is("ssend"))
        MPI_Ssend(out, count, type, peer, tag, comm);
    else if (is("recv"))
        MPI_Recv(in, count, type, peer, tag, comm, MPI_STATUS_IGNORE);
    else if (is("bcast"))
        MPI_Bcast(in, count, type, peer, comm);
    else if (is("allreduce"))
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, comm);
    else if (is("barrier"))
        MPI_Barrier(comm);
    else if (is("waitall"))
        for (; started; started--)
            MPI_Wait(&requests[started - 1], MPI_STATUS_IGNORE);
    else if (!is("end"))
        return start(comm, peer, tag, count, type);
    return found;
}

/* Without spinning, since the ranks may outnumber the processors. */
static void receive(void *data, int size, int from)
{
    MPI_Request request;
    int done;
    MPI_Irecv(data, size, MPI_BYTE, from, 0, control, &request);
    for (int tries = 1; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done; tries++)
        if (tries % 16 == 0)
            usleep(tries < 1000 ? 200 : 3000);
}

/* An actor below 0 is everyone. With RANKS added, it is one that rank 0 does not wait for. */
static int involves(int other) { return order.actor < 0 || order.actor % RANKS == other; }

static void lead(int socket)
{
    FILE *orders = fdopen(socket, "r");
    while (!is("end")) {
        long answer = 0;
        if (fscanf(orders, "%15s %ld %ld %ld %ld %ld %ld", order.word, &order.actor, &order.comm,
                   &order.peer, &order.tag, &order.count, &order.type) != 7)
            MPI_Abort(MPI_COMM_WORLD, 1);
        for (int other = 1; other < RANKS; other++)
            if (involves(other))
                MPI_Send(&order, sizeof order, MPI_BYTE, other, 0, control);
        if (involves(0))
            answer = obey();
        for (int other = 1; other < RANKS; other++)
            if (involves(other) && order.actor < RANKS)
                receive(NULL, 0, other);
        dprintf(socket, "%ld\n", answer);
    }
}

static void follow(void)
{
    while (!is("end")) {
        receive(&order, sizeof order, 0);
        obey();
        if (order.actor < RANKS)
            MPI_Send(NULL, 0, MPI_BYTE, 0, 0, control);
    }
}

int main(int argc, char **argv)
{
    int size, provided, socket = atoi(argv[1]);
    release = argv[2];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == RANKS) {
        MPI_Comm_dup(MPI_COMM_WORLD, &control);
        MPI_Comm_set_name(control, "control");
        make_communicators();
        make_types();
    }
    dprintf(socket, "%d %d\n", rank, size);
    if (size == RANKS)
        rank ? follow() : lead(socket);
    MPI_Finalize();
    return 0;
}
