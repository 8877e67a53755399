/* Runs a command that Yama lets any of its user's processes trace, as UCX arranges for a rank. */
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 2 || prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0))
        return 2;
    execvp(argv[1], argv + 1);
    return 127;
}
