/* Stands in for a launcher's daemon, under whatever name it is copied to.
 *
 *   launcher FIRST COUNT COMMAND   runs COMMAND in sh for each rank, with the rank in $R
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    for (int rank = atoi(argv[1]); rank < atoi(argv[1]) + atoi(argv[2]); rank++) {
        if (fork() == 0) {
            char text[16];
            snprintf(text, sizeof text, "%d", rank);
            setenv("R", text, 1);
            execl("/bin/sh", "sh", "-c", argv[3], (char *)NULL);
            _exit(127);
        }
    }
    while (wait(NULL) > 0) {}
    return 0;
}
