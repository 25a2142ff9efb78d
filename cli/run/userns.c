/* The user namespace in which `run` builds its sandbox without privilege. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "cli/run/init.h"
#include "sys/files.h"
#include "sys/log.h"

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

void userns_explain(int error)
{
    log_msg("cannot use the user namespace that `run` needs (%s): %s", strerror(error),
            diagnose(error));
}

static int map_to_itself(const char *path, unsigned id)
{
    char line[32];
    (void)snprintf(line, sizeof(line), "%u %u 1", id, id);
    return file_set(path, line);
}

/*
 * AppArmor lets the namespaces be made, and refuses the first use of a capability in them. Mounts
 * become private, or what the host mounts later would appear, unmasked and writable.
 */
int userns_claim(const struct identity *caller)
{
    int error;
    if ((error = file_set("/proc/self/setgroups", "deny")) ||
        (error = map_to_itself("/proc/self/uid_map", caller->uid)) ||
        (error = map_to_itself("/proc/self/gid_map", caller->gid)) ||
        (error = mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ? -errno : 0)) {
        userns_explain(-error);
        return error;
    }
    return prctl(PR_SET_DUMPABLE, 0) ? cannot("keep init from being traced") : 0;
}
