/* postern down: stops the daemon and removes its rules, which opens egress. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/client/client.h"
#include "cli/commands.h"
#include "nft/nft.h"
#include "sys/log.h"
#include "sys/state_dir.h"

/* What a daemon left behind when it stopped or died. */
static int remove_rules(void)
{
    struct nft *nft = NULL;
    struct nft_state state = {0};
    struct buf cause = {0};
    int error = nft_open(&nft, &cause);
    if (error || (error = nft_inspect(nft, &state, &cause)) || (error = nft_remove(nft, &cause)))
        log_msg("%s%s", buf_text(&cause),
                error == -EBUSY ? "; give that daemon's --state-dir, which `postern status` shows"
                                : "");
    else if (state.rules || state.guard)
        puts("No daemon was running. Its rules are removed, and egress is open.");
    else
        puts("No daemon was running, and there were no rules to remove.");
    nft_close(nft);
    buf_free(&cause);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_down(const struct options *options)
{
    int fd = client_connect(options->state_dir ? options->state_dir : STATE_DIR_DAEMON);
    if (fd == -ESRCH)
        return remove_rules();
    struct message reply;
    if (fd < 0 || client_call(fd, "down", &reply))
        return EXIT_FAILURE;
    message_free(&reply);
    puts("The daemon has stopped. Its rules are removed, and egress is open.");
    return EXIT_SUCCESS;
}
