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

static struct policy *receive_policy(const struct list *files, const struct buf *payload)
{
    struct policy *policy = NULL;
    struct policy_source source = {0};
    struct buf grants = {0}, error = {0};
    if (policy_source_read(&source, &grants, files, payload) == 0)
        check_explained(policy_compile(&policy, &source, &error), &error);
    policy_source_free(&source);
    buf_free(&grants);
    return policy;
}

static void forget_files(struct list *files)
{
    list_each (node, files)
        policy_file_forget(files, CONTAINER_OF(node, struct policy_file, link)->id);
}

/* The same bytes are taken as a file, and then as a policy's list of files. */
static void check_source(struct reader input)
{
    struct list files = {&files, &files};
    struct buf payload = {0};
    buf_append(&payload, input.data, input.size);
    (void)policy_file_receive(&files, &payload);
    policy_unref(receive_policy(&files, &payload));
    forget_files(&files);
    buf_free(&payload);
}

/* Each file that is asked for is the next part of the input. */
static int on_read(void *input, const char *path, struct buf *text)
{
    (void)path;
    struct reader file = take_until(input, '\0');
    buf_append(text, file.data, file.size);
    return 0;
}

/* The worker enforces what the supervisor validated. */
static void check_loaded_source(struct reader input)
{
    char *rule = take_string(&input, '\0');
    struct policy_cache cache = {.files = {&cache.files, &cache.files}};
    struct policy_input files = {.path = "main.yaml",
                                 .allow = (const char *[]){rule},
                                 .allow_count = rule[0] != '\0',
                                 .cache = &cache,
                                 .read = on_read,
                                 .context = &input};
    struct policy *loaded;
    struct buf payload = {0}, error = {0};
    if (policy_parse(&loaded, &files, &error) == 0) {
        struct list received = {&received, &received};
        list_each (node, &cache.files) {
            policy_file_write(&payload, CONTAINER_OF(node, struct policy_file, link));
            int result = policy_file_receive(&received, &payload);
            assert(result == 0);
            buf_clear(&payload);
        }
        policy_source_write(&payload, loaded);
        struct policy *compiled = receive_policy(&received, &payload);
        assert(compiled && strcmp(policy_hash(compiled), policy_hash(loaded)) == 0);
        policy_unref(compiled);
        policy_unref(loaded);
        forget_files(&received);
    }
    buf_free(&payload);
    buf_free(&error);
    free(rule);
}

static struct account *read_account(const struct ledger_key *key)
{
    struct account *account = ledger_account(key);
    int error = account ? ledger_read(account) : -ENOMEM;
    assert(error == 0);
    return account;
}

/* Whatever the file held, what is spent next is kept, and no other account is changed by it. */
static void check_ledger(struct reader input)
{
    static const struct ledger_key spender = {"agent", "rule"}, other = {"other", ""};
    int fd = memory_file(input.data, input.size);
    int error = ledger_open(dup(fd), "boot");
    assert(error == 0 || error == -EPROTO);
    if (error == 0) {
        struct ledger_entry kept = read_account(&other)->entry;
        struct account *account = read_account(&spender);
        uint64_t uploaded = account->entry.uploaded = account->uploaded += 1;
        error = ledger_write(account);
        assert(error == 0);
        ledger_close();

        error = ledger_open(dup(fd), "next boot");
        assert(error == 0 && read_account(&spender)->uploaded == uploaded);
        assert(memcmp(&read_account(&other)->entry, &kept, sizeof kept) == 0);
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
