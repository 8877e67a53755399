/* The message-queue DLL of vendor_mpi.c. It widens ints without their sign, as real ones do.
   With -DCRASH or -DHANG it misbehaves further. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, NO_INFORMATION, END_OF_LIST, FAILED = 100 };

static const struct {
    void *sizes, *find_function;
    int (*find_symbol)(void *, const char *, unsigned long *);
    void *(*find_type)(void *, const char *, int);
    int (*offset)(void *, const char *);
} *image;
static const struct {
    void *rank, *image;
    int (*fetch)(void *, unsigned long, int, void *);
} *process;
struct communicator { long id, rank, size; char name[64]; };
struct operation { int status; long local, world; int any_tag; long tag, length; };

static void *type;
static unsigned long head, cursor;
static int wanted;
static const int members[] = {7, 3, 4};

static unsigned long field(void *who, unsigned long base, const char *name, int size)
{
    unsigned long value = 0;
    process->fetch(who, base + (name ? image->offset(type, name) : 0), size, &value);
    return value;
}

int mqs_dll_taddr_width(void) { return 8; }
const char *mqs_dll_error_string(int code) { return "no queues here"; }
void mqs_setup_basic_callbacks(void *table) {}
int mqs_setup_image(void *which, void *table) { return image = table, OK; }
int mqs_setup_process(void *who, void *table) { return process = table, OK; }
int mqs_process_has_queues(void *who, char **message) { return OK; }
int mqs_setup_communicator_iterator(void *who) { return OK; }
int mqs_next_communicator(void *who) { return END_OF_LIST; }
int mqs_get_comm_group(void *who, int *out) { return memcpy(out, members, sizeof members), OK; }

int mqs_image_has_queues(void *which, char **message)
{
    type = image->find_type(which, "operation_t", 'c');
    return type ? image->find_symbol(which, "vendor_operations", &head) : FAILED;
}

int mqs_update_communicator_list(void *who)
{
#if defined CRASH
    abort();
#elif defined HANG
    pause();
#endif
    return OK;
}

int mqs_get_communicator(void *who, struct communicator *out)
{
    *out = (struct communicator){9, 0, 3, "rows"};
    return OK;
}

int mqs_setup_operation_iterator(void *who, int queue)
{
    wanted = queue;
    cursor = field(who, head, NULL, 8);
    return queue == 2 ? NO_INFORMATION : OK;
}

int mqs_next_operation(void *who, struct operation *out)
{
    while (cursor) {
        unsigned long one = cursor;
        cursor = field(who, one, "next", 8);
        if (field(who, one, "queue", 4) == wanted) {
            long peer = field(who, one, "peer", 4);
            *out = (struct operation){field(who, one, "status", 4), peer, peer < 3 ? members[peer] : peer,
                                      0, field(who, one, "tag", 4), field(who, one, "bytes", 4)};
            return OK;
        }
    }
    return END_OF_LIST;
}
