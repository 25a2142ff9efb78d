/*
 * Lets `verify` check a credential whose value it must not learn. The request has a "host" and a
 * "nonce", and may bring a memfd of bytes from the sandbox, which are only searched. The reply has:
 *
 *   "digests"  for each header, in lower case: the SHA-256 of the nonce and the header's value
 *   "files"    where the values are kept
 *   "found"    whether the bytes hold a value, as it is or as Basic sends it
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ipc/control_socket.h"
#include "ipc/credential.h"
#include "supervisor/control/control_handlers.h"

/* Only a file in memory has seals, and to read one never blocks. */
static int read_sample(int fd, struct buf *sample)
{
    uint8_t *room = buf_reserve(sample, CONTROL_SAMPLE_MAX_BYTES);
    if (!room)
        return -ENOMEM;
    ssize_t size = fcntl(fd, F_GET_SEALS) < 0 ? -1 : pread(fd, room, CONTROL_SAMPLE_MAX_BYTES, 0);
    if (size < 0)
        return -errno;
    buf_commit(sample, (size_t)size);
    return 0;
}

static bool holds(const struct buf *sample, const char *text)
{
    return memmem(buf_data(sample), buf_size(sample), text, strlen(text)) != NULL;
}

static void add_files(json_t *files, const char *path)
{
    char *real = realpath(path, NULL);
    if (path[0] == '/')
        json_array_append_new(files, json_string(path));
    if (real && strcmp(real, path) != 0)
        json_array_append_new(files, json_string(real));
    free(real);
}

static int describe(json_t *reply, const struct credential *credential, const char *value,
                    const char *nonce, const struct buf *sample)
{
    struct buf salted = {0}, name = {0};
    char digest[SHA256_HEX_SIZE];
    buf_append_text(&salted, nonce);
    credential_format(&salted, credential, value);
    for (const char *letter = credential->header; *letter; letter++)
        buf_printf(&name, "%c", tolower((unsigned char)*letter));
    const char *text = buf_text(&salted);
    int error = salted.failed || name.failed ? -ENOMEM : text_sha256(digest, text, strlen(text));
    if (!error && json_object_set_new(json_object_get(reply, "digests"), buf_text(&name),
                                      json_string(digest)))
        error = -ENOMEM;
    if (!error &&
        (holds(sample, value) || (credential->username && holds(sample, strrchr(text, ' ') + 1))))
        json_object_set_new(reply, "found", json_true());
    if (credential->file)
        add_files(json_object_get(reply, "files"), credential->file);
    buf_free(&salted);
    buf_free(&name);
    return error;
}

void control_credential(struct control_request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const struct message *message = &request->message;
    const struct policy *policy =
        request->sandbox ? sandbox_files(request->sandbox) : supervisor->policy;
    const char *host = message_text(message, "host");

    struct buf sample = {0};
    json_t *reply = request->report = json_pack("{s{} s[] sb}", "digests", "files", "found", false);
    int error = message->fd_count ? read_sample(message->fds[0], &sample) : 0;
    size_t cursor = 0;
    for (const struct credential *each;
         !error && (each = policy_next_credential(policy, host, &cursor));) {
        if (each->aws_services) /* no header holds it */
            continue;
        const char *value = credential_store_value(&supervisor->secrets.credentials, each);
        error =
            value ? describe(reply, each, value, message_text(message, "nonce"), &sample) : -ENOKEY;
    }
    buf_free(&sample);
    if (error)
        control_refuse(request, NULL, "cannot check the credential for %s: %s", host,
                       error == -ENOKEY ? "its value cannot be read" : strerror(-error));
    else
        control_reply(request, json_incref(reply));
}
