/* Each rank holds as many bytes as the file FOLDER/HOST names, and says so. When FOLDER/end
 * appears it exits, with status 7 on rank 0.
 *
 *   hold_memory FOLDER
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static long wanted(const char *name) {
    char text[32] = "";
    int file = open(name, O_RDONLY);
    if (file < 0) return 0;
    long count = read(file, text, sizeof text - 1);
    close(file);
    return count > 0 ? atol(text) : 0;
}

int main(int argc, char **argv) {
    int rank;
    long held = 0;
    char host[64];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof host);
    char *memory = mmap(NULL, 4L << 30, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || chdir(argv[1])) return 1;
    madvise(memory, 4L << 30, MADV_NOHUGEPAGE);
    printf("ready %d %d %s\n", rank, getpid(), host);
    fflush(stdout);
    while (access("end", F_OK)) {
        long size = wanted(host) & ~4095L;
        if (size != held) {
            if (size < held) madvise(memory + size, held - size, MADV_DONTNEED);
            for (long at = held; at < size; at += 4096) memory[at] = 1;
            printf("%s holds %ld\n", host, held = size);
            fflush(stdout);
        }
        usleep(20000);
    }
    MPI_Finalize();
    return rank ? 0 : 7;
}
