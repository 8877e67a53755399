/* A stand-in for a vendor's MPI library that only its own DLL, vendor_dll.c, can read. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct operation {
    char padding[12];
    int queue, status, peer, tag;
    union { int bytes; };
    struct operation *next;
} operation_t;

char MPIR_dll_name[4096];
operation_t *vendor_operations;

static void add(int queue, int status, int peer, int tag, int bytes)
{
    operation_t *one = malloc(sizeof *one);
    *one = (operation_t){"", queue, status, peer, tag, {bytes}, vendor_operations};
    vendor_operations = one;
}

int PMPI_Init(void) { return 0; }

int main(int argc, char **argv)
{
    strcpy(MPIR_dll_name, argv[1]);
    add(0, 0, 2, 5, 800);
    operation_t *last = vendor_operations;
    add(0, 2, 1, 6, 8);
    add(1, 0, -1, -1, 4);
    if (argc > 2)
        last->next = strcmp(argv[2], "loop") == 0 ? last : (operation_t *)8;
    dprintf(1, "ready 0 %d\n", getpid());
    pause();
}
