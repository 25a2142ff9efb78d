/* postern restart: has the daemon execute its program anew, and waits until that is ready. */
#include <errno.h>
#include <stdlib.h>

#include "cli/client/client.h"
#include "cli/commands.h"
#include "cli/common/print.h"
#include "sys/log.h"
#include "sys/state_dir.h"

int command_restart(const struct options *options)
{
    const char *drain = options->drain ? options->drain : "1h";
    const char *state_dir = options->state_dir ? options->state_dir : STATE_DIR_DAEMON;
    uint64_t drain_ms;
    int status = options_read_duration(options, "--drain", drain, &drain_ms);
    if (status)
        return status;
    struct message reply;
    int error = client_request(
        state_dir, NULL, json_pack("{ss sI}", "op", "restart", "drain_ms", (json_int_t)drain_ms),
        &reply);
    if (error)
        return error == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    print_fields(reply.body, "The daemon has restarted, as postern {version}. ");
    printf("Connections that were open go on for up to %s.\n", drain);
    size_t i;
    const json_t *fault;
    json_array_foreach (json_object_get(reply.body, "faults"), i, fault)
        log_msg("warning: this policy's sandboxes are closed: %s", json_string_value(fault));
    message_free(&reply);
    return EXIT_SUCCESS;
}
