/* sleepers SHAPE: sleeps in a write that a stop would cut short, under a frame of that shape. The
   stack is first filled with dead frames, which must not be taken for live ones. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SEPARATE __attribute__((noinline, noclone))
#define IS(name) (strcmp(argv[1], name) == 0)
#define SLEEP(also) (dprintf(1, "ready 0 %d\n", getpid()), write(ends[1], data, sizeof data + !also))

static char data[1 << 20];
static int ends[2];
static volatile long sink;

SEPARATE static void plain(int size) { sink = SLEEP(size); }

SEPARATE static void varying(int size)
{
    char array[size];
    sink = (long)array;
    if (size > 100)
        sink = SLEEP(sink);
}

SEPARATE static void aligned(int size)
{
    _Alignas(256) char array[64];
    sink = (long)array;
    sink = SLEEP(sink);
}

SEPARATE static void pushing(int size)
{
    dprintf(1, "ready 0 %d\n", getpid());
    sink = syscall(SYS_write, ends[1], data, sizeof data, 0, 0, 0);
}

SEPARATE static void dead(int depth, void (*last)(int))
{
    if (depth)
        dead(depth - 1, last);
    else
        last(1), varying(1);
    sink++;
}

SEPARATE static void nested(int depth)
{
    char array[200 * (depth + 1)];
    sink = (long)array;
    if (depth)
        nested(depth - 1);
    else
        sink = SLEEP(sink);
    sink++;
}

int main(int argc, char **argv)
{
    void (*volatile through)(int) = strstr(argv[1], "plain") ? plain
                                    : strstr(argv[1], "pushing") ? pushing : varying;
    sink = pipe(ends);
    dead(20, varying);
    if (IS("varying"))
        varying(4000);
    else if (IS("aligned"))
        aligned(1);
    else if (IS("nested"))
        nested(2);
    else if (IS("main")) {
        char array[2000 * argc];
        sink = (long)array;
        sink = SLEEP(sink);
    } else
        through(4000);
    return sink;
}
