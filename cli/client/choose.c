/* Which instance a command means, if it acts on only one. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client/survey.h"
#include "ipc/control_socket.h"
#include "sys/log.h"
#include "sys/state_dir.h"

/* The highest is meant. Another user, who may be a workload, cannot displace the caller's own. */
enum rank {
    RANK_NONE,
    RANK_OTHER_USER,
    RANK_OTHER_DAEMON,
    RANK_OWN,
    RANK_DEFAULT_DAEMON
};

static enum rank rank_of(struct answer *answer, const char *sandbox)
{
    if (answer->error == -ENOENT || (sandbox && !answer_has_sandbox(answer, sandbox)))
        return RANK_NONE;
    if (strcmp(buf_text(&answer->dir), STATE_DIR_DAEMON) == 0)
        return RANK_DEFAULT_DAEMON;
    if (answer->peer.uid != geteuid())
        return sandbox ? RANK_OTHER_USER : RANK_NONE;
    bool daemon = strcmp(message_text(&answer->reply, "command"), "daemon") == 0;
    return daemon && !sandbox ? RANK_OTHER_DAEMON : RANK_OWN;
}

static int pick(const struct survey *survey, const char *sandbox, struct buf *dir)
{
    enum rank best = RANK_NONE;
    survey_each (answer, survey)
        best = MAX(best, rank_of(answer, sandbox));
    struct buf choices = {0};
    struct answer *chosen = NULL;
    size_t count = 0;
    survey_each (answer, survey) {
        if (best == RANK_NONE && answer->error)
            log_msg("%s", buf_text(&answer->trouble));
        if (best == RANK_NONE || rank_of(answer, sandbox) != best)
            continue;
        chosen = answer;
        count++;
        buf_append_text(&choices, "\n  --state-dir ");
        text_escape(&choices, buf_data(&answer->dir), buf_size(&answer->dir));
    }
    if (count > 1)
        log_msg("several instances %s; choose one:%s",
                sandbox ? "have a sandbox of that name" : "are live", buf_text(&choices));
    buf_free(&choices);
    if (count != 1)
        return count ? -ENOTUNIQ : -ESRCH;
    if (chosen->error)
        log_msg("%s", buf_text(&chosen->trouble));
    buf_append(dir, buf_data(&chosen->dir), buf_size(&chosen->dir));
    return chosen->error;
}

int survey_choose(const char *state_dir, const char *sandbox, struct buf *dir)
{
    int fd = state_dir || sandbox ? -ESRCH : control_connect(AT_FDCWD, STATE_DIR_DAEMON);
    if (fd >= 0)
        close(fd);
    if (state_dir || fd >= 0) {
        buf_append_text(dir, state_dir ? state_dir : STATE_DIR_DAEMON);
        return 0;
    }
    struct survey survey = {.request = json_pack("{ss}", "op", "status")};
    survey_run(&survey);
    int error = pick(&survey, sandbox, dir);
    survey_free(&survey);
    return error;
}
