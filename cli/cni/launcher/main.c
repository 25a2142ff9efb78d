/*
 * What a container runtime starts as the plugin. It is static, since a node has neither postern's
 * libraries nor always a shell, and runs the postern beside it with the libraries beside it.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(void)
{
    static char directory[PATH_MAX], loader[PATH_MAX + 16], program[PATH_MAX + 16];
    if (readlink("/proc/self/exe", directory, sizeof directory - 1) > 0) {
        *strrchr(directory, '/') = '\0';
        (void)snprintf(loader, sizeof loader, "%s/ld.so", directory);
        (void)snprintf(program, sizeof program, "%s/postern", directory);
        execl(loader, loader, "--library-path", directory, program, (char *)NULL);
    }
    perror("postern: cannot start the CNI plugin");
    return 1;
}
