/* Pointers into the environment, of each kind, in a frame that waits for input. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

extern char **environ;

int main(int argc, char **argv, char **envp)
{
    char *first = envp[0], *last = first, *argument = argv[argc - 1], *own = "the program's";
    for (char **entry = envp; *entry; entry++)
        last = *entry;
    char *token = getenv("SECRET_TOKEN");
    struct { int count; char *texts[2]; } nested = {7, {token + 2, own}};
    unsetenv("SECRET_FIRST");
    setenv("SECRET_LATER", token, 1);
    char *later = getenv("SECRET_LATER"), *wild = (char *)8;
    if (strcmp(argument, "undumpable") == 0)
        prctl(PR_SET_DUMPABLE, 0);
    dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
    return getchar() + !environ;
}
