/* Starts a worker, and the marker that makes its sockets. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervisor/supervisor.h"
#include "sys/fdpass.h"
#include "sys/privilege.h"

void worker_end_marker(struct worker_process *worker)
{
    if (worker->marker && privilege_kill(worker->marker, worker->supervisor->workers.identity.uid))
        RETRY_ON_EINTR(waitpid(worker->marker, NULL, 0));
    worker->marker = 0;
}

int worker_spawn_marker(struct worker_process *worker)
{
    const struct supervisor *supervisor = worker->supervisor;
    worker_end_marker(worker);
    return spawn_with_channel(
        &worker->marker, SOCK_SEQPACKET,
        (struct spawn){supervisor->config.pods ? ROLE_GATE_MARKER : ROLE_MARKER,
                       supervisor->workers.identity, .fd_count = 1});
}

int worker_spawn(struct worker_process *worker)
{
    const struct supervisor *supervisor = worker->supervisor;
    int orders = -1;
    if (supervisor->workers.have_markers && (orders = worker_spawn_marker(worker)) < 0)
        return orders;
    char slot[16];
    (void)snprintf(slot, sizeof slot, "%u", worker->slot);
    int channel = spawn_with_channel(
        &worker->pid, SOCK_STREAM,
        (struct spawn){ROLE_WORKER, supervisor->workers.identity,
                       .fds = {[WORKER_FD_LOG] = supervisor->log.fd,
                               [WORKER_FD_HEAD] = supervisor->log.head_fd,
                               [WORKER_FD_MARKER] = orders},
                       .fd_count = WORKER_FD_COUNT, .arguments = (const char *[]){slot},
                       .argument_count = 1});
    fdpass_close(&orders, 1);
    if (channel < 0)
        worker_end_marker(worker);
    return channel;
}
