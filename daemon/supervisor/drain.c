#include "supervisor/drain.h"

#include <signal.h>

#include "supervisor/state.h"
#include "sys/log.h"

enum {
    POLL_MS = 2,
    STRAGGLER_MS = 500, /* long enough for a segment to be sent again */
    NOTICE_MS = 1000,
    SILENCE_MS = 10000,
};

/* The job blocks these, to pass them on to a command that is now gone. */
static bool is_interrupted(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 &&
           (sigismember(&pending, SIGINT) || sigismember(&pending, SIGTERM));
}

void drain_uploads(struct supervisor *supervisor)
{
    json_int_t count = 0, bytes = -1;
    uint64_t moved_ms = 0, notice_ms = uv_now(&supervisor->loop) + NOTICE_MS;
    do {
        struct message reply;
        if (keeper_exchange(&supervisor->keeper, keeper_request("uploads"), &reply) < 0)
            return;
        uv_update_time(&supervisor->loop);
        if (bytes != message_number(&reply, "bytes"))
            moved_ms = uv_now(&supervisor->loop);
        count = message_number(&reply, "count");
        bytes = message_number(&reply, "bytes");
        bool expects_more = message_number(&reply, "open") > 0 &&
                            uv_now(&supervisor->loop) - moved_ms < STRAGGLER_MS;
        message_free(&reply);
        if (count == 0 && !expects_more)
            return;
        if (count > 0 && uv_now(&supervisor->loop) >= notice_ms) {
            log_msg("the command has ended; waiting for origins to take what it sent");
            notice_ms = UINT64_MAX;
        }
        uv_sleep(POLL_MS);
        uv_run(&supervisor->loop, UV_RUN_NOWAIT); /* a kill still takes effect */
    } while (uv_now(&supervisor->loop) - moved_ms < SILENCE_MS && !is_interrupted());
    if (count > 0)
        log_msg("reset %lld connection%s before the origin had taken all that the command sent",
                (long long)count, count == 1 ? "" : "s");
}
