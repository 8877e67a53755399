/* The others wait for rank 1, which does as each letter from the FIFO argv[1] says.
   s: sleep, and p: sleep and print, until there is another letter. d: deadlock. q: finish. */
#include "case.h"

#include <fcntl.h>
#include <sys/ioctl.h>

static void sleep_until_input(int fifo, int printing)
{
    for (int waiting = 0; !waiting; ioctl(fifo, FIONREAD, &waiting)) {
        usleep(50000);
        if (printing)
            dprintf(STDOUT_FILENO, ".\n");
    }
}

int main(int argc, char **argv)
{
    start(&argc, &argv);
    int fifo = rank == 1 ? open(argv[1], O_RDWR) : -1;
    for (char letter; rank == 1 && read(fifo, &letter, 1) == 1 && letter != 'q';) {
        if (letter == 'd')
            MPI_Recv(in, 1, MPI_INT, 0, 77, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (letter == 's' || letter == 'p')
            sleep_until_input(fifo, letter == 'p');
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
