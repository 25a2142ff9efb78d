/*
 * The first byte says what the rest is: bytes on a channel, a policy's source or a ledger. What is
 * read, and then written and read again, is the same.
 */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ipc/channel.h"
#include "ipc/policy_source.h"
#include "tests/fuzz/fuzz.h"
#include "worker/quota/ledger.h"

/* Sends the bytes, or else the message, through a pair of sockets. */
static int pass(struct reader bytes, const struct message *sent, struct message *received)
{
    int pair[2];
    int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair);
    assert(error == 0);
    bool whole = sent ? channel_send(pair[0], sent, 0) == 0
                      : write(pair[0], bytes.data, bytes.size) == (ssize_t)bytes.size;
    assert(whole);
    close(pair[0]);
    error = channel_receive(pair[1], received, 0);
    close(pair[1]);
    return error;
}

static void check_channel(struct reader input)
{
    struct message message, again;
    int error = pass(input, NULL, &message);
    assert(error == 0 || error == -EPIPE || error == -EMSGSIZE || error == -EBADMSG);
    if (error < 0)
        return;
    assert(json_is_object(message.body) && message.fd_count == 0 && message_text(&message, "op"));
    error = pass(input, &message, &again);
    assert(error == 0 && json_equal(message.body, again.body));
    assert(same_bytes(&message.payload, &again.payload));

    json_t *text = message_string(buf_text(&message.payload));
    assert(text);
    json_decref(text);
    message_free(&message);
    message_free(&again);
}

static struct policy *parse_source(const struct buf *source)
{
    struct policy *policy = NULL;
    struct buf error = {0};
    int result = policy_source_parse(&policy, source, &error);
    check_explained(result, &error);
    return result == 0 ? policy : NULL;
}

static void check_source(struct reader input)
{
    struct buf source = {0};
    buf_append(&source, input.data, input.size);
    const char *path;
    for (size_t i = 0; (path = policy_source_file(&source, i)); i++)
        assert(strlen(path) < input.size);

    struct policy *policy = parse_source(&source);
    if (policy)
        policy_unref(policy);
    buf_free(&source);
}

/* Each file that is asked for is the next part of the input. */
static int on_read(void *input, const char *path, struct buf *text)
{
    (void)path;
    struct reader file = take_until(input, '\0');
    buf_append(text, file.data, file.size);
    return 0;
}

/* The worker enforces what the supervisor validated, and nothing once the kill switch is on. */
static void check_loaded_source(struct reader input)
{
    char *rule = take_string(&input, '\0');
    struct policy_input files = {.path = "main.yaml",
                                 .allow = (const char *[]){rule},
                                 .allow_count = rule[0] != '\0',
                                 .read = on_read,
                                 .context = &input};
    struct policy *loaded;
    struct buf source = {0}, error = {0};
    if (policy_source_load(&loaded, &files, &source, &error) == 0) {
        struct policy *parsed = parse_source(&source);
        assert(parsed && strcmp(policy_hash(parsed), policy_hash(loaded)) == 0);
        policy_source_close(&source);
        struct policy *closed = parse_source(&source);
        assert(closed && policy_mode(closed) == POLICY_CLOSED);
        policy_unref(closed);
        policy_unref(parsed);
        policy_unref(loaded);
    }
    buf_free(&source);
    buf_free(&error);
    free(rule);
}

/* Whatever the file held, what is spent next is kept, and no other account is changed by it. */
static void check_ledger(struct reader input)
{
    static const struct ledger_key spender = {"agent", "rule"}, other = {"other", ""};
    int fd = memory_file(input.data, input.size);
    int error = ledger_open(dup(fd), "boot");
    assert(error == 0 || error == -EPROTO);
    if (error == 0) {
        const struct account *before = ledger_find(&other);
        struct ledger_entry kept = before ? before->entry : (struct ledger_entry){0};
        struct account *account = ledger_find(&spender);
        account = account ? account : ledger_add(&spender);
        assert(account);
        uint64_t uploaded = ++account->uploaded;
        ledger_close();

        error = ledger_open(dup(fd), "next boot");
        account = ledger_find(&spender);
        assert(error == 0 && account && account->uploaded == uploaded);
        const struct account *after = ledger_find(&other);
        assert(after ? memcmp(&after->entry, &kept, sizeof kept) == 0 : !kept.key.sandbox[0]);
    }
    ledger_close();
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const checks[])(struct reader) = {check_channel, check_source,
                                                    check_loaded_source, check_ledger};
    struct reader input = reader_make(data, size);
    size_t choice = reader_uint(&input, 1) % COUNT_OF(checks);
    checks[choice](input);
    return 0;
}
