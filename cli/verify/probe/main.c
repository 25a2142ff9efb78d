#include <unistd.h>

#include "cli/verify/probe/probe.h"

/* Its argument is the file that it was copied to, which must not be left behind. */
int main(int argc, char **argv)
{
    if (argc > 1)
        unlink(argv[1]);
    return probe_serve(STDIN_FILENO, STDOUT_FILENO);
}
