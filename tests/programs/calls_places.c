/* Calls from unusual places, chosen by the first argument. */
#include "case.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *receive(void *tag)
{
    MPI_Recv(in, 1, MPI_INT, 0, (int)(long)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static int on_delete(MPI_Comm comm, int key, void *value, void *state)
{
    return receive((void *)5) != NULL;
}

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "init")) { /* rank 1 never joins */
        const char *number = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("PMIX_RANK");
        dprintf(STDOUT_FILENO, "ready %s %d\n", number, getpid());
        if (atoi(number))
            pause();
        MPI_Init(&argc, &argv);
    } else if (!strcmp(argv[1], "threads")) {
        int level;
        pthread_t thread;
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
        pthread_create(&thread, NULL, receive, (void *)1);
        pthread_create(&thread, NULL, receive, (void *)2);
        dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
        pause();
    } else if (!strcmp(argv[1], "callback")) {
        int key;
        start(&argc, &argv);
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        MPI_Finalize();
    } else { /* healthy: messages flow, beside a receive of the same size that stays pending */
        MPI_Request request;
        start(&argc, &argv);
        MPI_Irecv(in + 1, 1, MPI_INT, rank, 99, MPI_COMM_WORLD, &request);
        for (;;) {
            MPI_Send(out, 1, MPI_INT, right, 10 + rank, MPI_COMM_WORLD);
            MPI_Recv(in, 1, MPI_INT, left, 10 + left, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    return 0;
}
