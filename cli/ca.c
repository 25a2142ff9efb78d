/* postern ca: the certificate that a sandbox must trust for inspected hosts. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/client/client.h"
#include "cli/commands.h"
#include "sys/files.h"
#include "sys/log.h"
#include "sys/state_dir.h"

#define CERTIFICATE_MAX_BYTES (1 * MIB)

static int read_stored(const char *state_dir, struct buf *certificate)
{
    struct buf path = {0};
    buf_printf(&path, "%s/" STATE_CA_NAME, state_dir);
    int error = file_read(buf_text(&path), CERTIFICATE_MAX_BYTES, certificate);
    if (error == -ENOENT)
        log_msg("there is no CA in %s; a daemon makes one when it first starts", state_dir);
    else if (error)
        log_msg("cannot read %s: %s", buf_text(&path), strerror(-error));
    buf_free(&path);
    return error;
}

int command_ca(const struct options *options)
{
    struct message reply = {0};
    int fd = client_find(options->state_dir, options->sandbox);
    int error = fd;
    if (fd >= 0)
        error = client_call(fd, "ca", &reply);
    else if (fd == -ESRCH && options->sandbox && !options->state_dir)
        client_say_absent(NULL, options->sandbox);
    else if (fd == -ESRCH)
        error =
            read_stored(options->state_dir ? options->state_dir : STATE_DIR_DAEMON, &reply.payload);
    /* The instance may be another user's. */
    const char *pem = reply.body ? message_text(&reply, "certificate") : buf_text(&reply.payload);
    for (; !error && (*pem == '\n' || (*pem >= ' ' && *pem <= '~')); pem++)
        putchar(*pem);
    message_free(&reply);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
