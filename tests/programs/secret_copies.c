/* Copies of secrets from the environment and the arguments, in a frame that waits on a file. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>

int main(int argc, char **argv)
{
    const char *known = getenv("SERVICE_TOKEN");
    char *whole = strdup(known), *tail = strdup(known + 6), *odd = strdup(getenv("DB_PASSWORD"));
    char *given = argv[2], *harmless = strdup(getenv("TOKENIZERS_PARALLELISM")), *header, *path;
    char small[10] = "", later[32] = "";
    wchar_t wide[32] = L"";
    struct { int step; char text[40]; } nested = {7, ""};
    memcpy(small, known, sizeof small - 1);
    strcpy(nested.text, known);
    mbstowcs(wide, known, 31);
    asprintf(&header, "%058d%s", 1, known); /* gdb cuts it within the secret */
    for (int i = 0; i < 12; i++)
        later[i] = "L8trSetV4lue"[i];
    setenv("LATE_API_KEY", later, 1);
    asprintf(&path, "%s/%s.pipe", argv[argc - 1], known);
    mkfifo(path, 0600);
    int pipe = open(path, O_RDWR);
    dprintf(STDOUT_FILENO, "ready 0 %d\n", getpid());
    const char *password = "InTheS0urce";
    return read(pipe, small, 1);
}
