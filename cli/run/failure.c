#include "cli/run/failure.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "sys/files.h"
#include "sys/log.h"

int cannot(const char *format, ...)
{
    int error = errno ? errno : EIO;
    char what[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);
    log_msg("cannot %s: %s", what, strerror(error));
    return -error;
}

static const struct {
    const char *path, *value, *advice;
} switches[] = {
    {"/proc/sys/user/max_user_namespaces", "0\n",
     "user.max_user_namespaces is 0; as root, run `sysctl -w user.max_user_namespaces=15000`"},
    {"/proc/sys/kernel/unprivileged_userns_clone", "0\n",
     "kernel.unprivileged_userns_clone is 0; as root, run "
     "`sysctl -w kernel.unprivileged_userns_clone=1`"},
    {"/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n",
     "AppArmor restricts user namespaces; give postern a profile with the `userns,` rule or, as "
     "root, run `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`"},
};

static const char *diagnose(int error)
{
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        struct buf text = {0};
        bool set = file_read(switches[i].path, KIB, &text) == 0 &&
                   strcmp(buf_text(&text), switches[i].value) == 0;
        buf_free(&text);
        if (set)
            return switches[i].advice;
    }
    if (error == ENOSPC)
        return "a limit on namespaces is reached, here or in an enclosing namespace; raise "
               "user.max_user_namespaces and the other sysctls in /proc/sys/user";
    if (error == EINVAL)
        return "the kernel needs CONFIG_USER_NS, CONFIG_NET_NS, CONFIG_PID_NS and CONFIG_IPC_NS";
    if (error == EAGAIN || error == ENOMEM)
        return "the limit on processes or memory is reached";
    if (prctl(PR_GET_SECCOMP) > 0)
        return "a seccomp filter, probably a container's, is in force; allow user namespaces in "
               "its profile, or use `postern daemon --all` beside the container";
    return "a chroot or a security module forbids them; run postern outside it, or use "
           "`postern daemon`";
}

void failure_explain_namespaces(int error)
{
    log_msg("cannot use the user namespace that `run` needs (%s): %s", strerror(error),
            diagnose(error));
}
