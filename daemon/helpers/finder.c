/*
 * The worker can open no file, and the supervisor must never wait on the command's /proc entries,
 * so a process of its own reads them. It joins the sandbox's network but not its PID namespace, so
 * the command cannot name it, and it keeps no capability.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

#include "helpers/helpers.h"
#include "sys/files.h"
#include "sys/privilege.h"
#include "worker/owner/attribution.h"
#include "worker/owner/proc.h"

/* A question this old gets no search of /proc while others wait, so that the queue drains. */
#define STALE_NS UINT64_C(100000000)

enum {
    DNS_PORT = 53,
    CLUE_SOURCE_MAX_BYTES = 16384,
};

/* Of a longer file, the beginning will do. */
static struct clue_source read_source(uint32_t pid, const char *name, struct buf *text)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    (void)file_read(path, CLUE_SOURCE_MAX_BYTES, text);
    return (struct clue_source){(const char *)buf_data(text), buf_size(text)};
}

static void find_clues(uint32_t pid, struct clues *clues)
{
    struct buf arguments = BUF_SECRET, variables = BUF_SECRET;
    clues_read(clues, read_source(pid, "cmdline", &arguments),
               read_source(pid, "environ", &variables));
    buf_free(&arguments);
    buf_free(&variables);
}

static void find(const struct diag *diag, pid_t init, bool is_stale,
                 const struct finder_question *question, struct finder_answer *answer)
{
    struct diag_socket socket = {0};
    memset(answer, 0, offsetof(struct finder_answer, exe) + 1);
    answer->asked_ns = question->asked_ns;
    answer->found = diag_find(diag, &question->flow, &socket);
    answer->uid = socket.uid;
    if (socket.inode && !is_stale)
        answer->pid =
            (uint32_t)proc_find_owner(init, socket.inode, answer->exe, sizeof answer->exe);
    if (answer->pid && question->flow.destination.port == DNS_PORT)
        find_clues(answer->pid, &answer->clues);
}

/* When it ends, the worker stops asking. */
int finder_main(const struct spawn *spawn)
{
    int channel = spawn->fds[0], netlink;
    pid_t init = (pid_t)strtol(spawn->arguments[0], NULL, 10);
    if (privilege_join_network(spawn->fds[1]) || (netlink = diag_open()) < 0 ||
        privilege_drop(spawn))
        return -EIO;

    struct diag diag;
    diag_start(&diag, netlink);
    uint64_t started_ns = uv_hrtime();
    struct finder_question question;
    struct finder_answer answer;
    while (recv(channel, &question, sizeof question, 0) == sizeof question) {
        bool is_stale = uv_hrtime() - MAX(question.asked_ns, started_ns) >= STALE_NS &&
                        recv(channel, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
        find(&diag, init, is_stale, &question, &answer);
        size_t size = offsetof(struct finder_answer, exe) + strlen(answer.exe);
        if (send(channel, &answer, size, 0) < 0)
            break;
    }
    return 0;
}
