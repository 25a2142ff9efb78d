/*
 * Files are read again by their paths rather than watched, which follows every way of rotating one:
 * a rewrite, a rename, a swap of links anywhere above it, a new mount.
 */
#include "supervisor/credential_store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "supervisor/credential_command.h"
#include "supervisor/credential_text.h"
#include "sys/files.h"
#include "sys/loop.h"
#include "sys/path.h"
#include "wire/http.h"

#define PROFILES_MAX_BYTES MIB

enum {
    RETRY_MS = 5000
};

struct reading {
    struct buf text;   /* empty unless it is usable; with no fault either, it is pending */
    int error;         /* from the system, or else */
    const char *fault; /* a constant clause */
};

struct value {
    struct map_node node;
    struct credential_store *store;
    struct buf name;
    struct reading reading;
    bool refreshed, unreported;
    uint64_t holders, users; /* the slots that are to have it, and that named it in this round */

    struct credential_command command;
    uint64_t due_ms, expires_ms; /* of its next run, and of its value if that is known */
};

static bool same_reading(const struct reading *one, const struct reading *other)
{
    return one->fault == other->fault && one->error == other->error &&
           buf_size(&one->text) == buf_size(&other->text) &&
           memcmp(buf_data(&one->text), buf_data(&other->text), buf_size(&one->text)) == 0;
}

/* Takes `reading`. */
static void deliver(struct value *value, struct reading reading)
{
    if (!same_reading(&value->reading, &reading)) {
        value->store->unsent |= value->holders;
        value->unreported = value->reading.fault || buf_size(&value->reading.text);
    }
    buf_free(&value->reading.text);
    value->reading = reading;
}

/*
 * A provider fetches one kind of value, and hands it to deliver(). It is asked at each refresh.
 * Whenever it delivers a change, the next refresh sends that to the worker and logs it.
 */
typedef void provider(struct value *value, const struct credential *credential);

static const char *find_aws_file(char path[PATH_MAX])
{
    const char *given = getenv("AWS_SHARED_CREDENTIALS_FILE"), *home = getenv("HOME");
    return given && *given ? path_expand(path, given, home ? home : "/")
                           : path_join(path, home ? home : "/", ".aws/credentials");
}

static void provide_file(struct value *value, const struct credential *credential)
{
    struct reading reading = {0};
    struct buf file = BUF_SECRET;
    char path[PATH_MAX];
    const char *profile = credential->aws_profile;
    int error = file_read_regular(credential->file ? credential->file : find_aws_file(path),
                                  profile ? PROFILES_MAX_BYTES : CREDENTIAL_MAX_BYTES, &file);
    struct reader text = reader_make(buf_data(&file), buf_size(&file));
    if (error == -EFBIG && !profile)
        reading.fault = CREDENTIAL_TOO_LONG;
    else if (error == -ESPIPE)
        reading.fault = "is not a regular file";
    else if (error)
        reading = (struct reading){.error = error,
                                   .fault = credential->file
                                                ? "cannot be read"
                                                : "cannot be read from the AWS credentials file"};
    else if (profile)
        reading.fault = credential_text_profile(&reading.text, text, profile);
    else
        reading.fault = credential_text_line(&reading.text, text);
    buf_free(&file);
    deliver(value, reading);
}

static void provide_variable(struct value *value, const struct credential *credential)
{
    struct reading reading = {.fault = "is not set"};
    const char *text = getenv(credential->env);
    if (text)
        reading.fault = credential_text_line(&reading.text, reader_make(text, strlen(text)));
    deliver(value, reading);
}

/* A value that said when it expires outlives a renewal that fails. No other does. */
static void take_output(struct value *value, const struct credential *credential, const char *fault)
{
    const struct buf *output = &value->command.output;
    struct reading reading = {.fault = fault};
    uint64_t lifetime_ms = 0, now_ms = loop_now_ms();
    if (!fault)
        reading.fault =
            credential_text_output(&reading.text, reader_make(buf_data(output), buf_size(output)),
                                   credential->aws_services != NULL, &lifetime_ms);
    credential_command_stop(&value->command);
    value->due_ms = now_ms + MIN(credential->refresh_ms, reading.fault ? RETRY_MS : UINT64_MAX);
    if (reading.fault && value->expires_ms > now_ms)
        return;
    value->expires_ms = !reading.fault && lifetime_ms ? now_ms + lifetime_ms : 0;
    if (value->expires_ms)
        value->due_ms = MIN(value->due_ms, now_ms + lifetime_ms / 2);
    bool was_pending = !value->reading.fault && buf_size(&value->reading.text) == 0;
    deliver(value, reading);
    value->unreported |= reading.fault && was_pending;
}

static void provide_command(struct value *value, const struct credential *credential)
{
    struct credential_store *store = value->store;
    struct credential_command *command = &value->command;
    const char *fault = "could not be started";
    bool is_due = !command->pid && loop_now_ms() >= value->due_ms;
    if (is_due && credential_command_start(command, credential->command,
                                           store->variables ? store->variables : environ) < 0)
        take_output(value, credential, fault);
    if (command->pid && credential_command_poll(command, CREDENTIAL_MAX_BYTES, &fault))
        take_output(value, credential, fault);
    /* As after a suspend: requests then wait for the run that is under way. */
    if (value->expires_ms && loop_now_ms() >= value->expires_ms) {
        value->expires_ms = 0;
        deliver(value, (struct reading){.fault = command->pid
                                                     ? NULL
                                                     : "has not renewed a value that has expired"});
        value->unreported = !command->pid;
    }
    store->is_busy |= command->pid != 0;
}

static provider *provider_of(const struct credential *credential)
{
    if (credential->command)
        return provide_command;
    return credential->env ? provide_variable : provide_file;
}

/* Adds it if it is new. NULL if memory ran out. */
static struct value *value_of(struct credential_store *store, const struct credential *credential)
{
    struct buf name = {0};
    credential_name(&name, credential);
    const char *key = buf_text(&name);
    struct map_node *node = map_find(&store->values, key, strlen(key));
    struct value *added = node || name.failed ? NULL : calloc(1, sizeof *added);
    if (added && map_insert(&store->values, &added->node, key, strlen(key)) == 0) {
        added->store = store;
        added->name = name;
        return added;
    }
    free(added);
    buf_free(&name);
    return node ? CONTAINER_OF(node, struct value, node) : NULL;
}

static void describe(struct buf *out, const struct value *value)
{
    const struct reading *reading = &value->reading;
    buf_printf(out, "%s %s", (const char *)value->node.key,
               reading->fault ? reading->fault : "has a new value");
    if (reading->error)
        buf_printf(out, ": %s", strerror(-reading->error));
}

int credential_store_load(struct credential_store *store, const struct policy *policy,
                          struct buf *cause)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        struct value *value = value_of(store, each);
        if (!value) {
            buf_append_text(cause, "out of memory");
            return -ENOMEM;
        }
        if (each->command)
            continue;
        provider_of(each)(value, each);
        if (value->reading.fault) {
            buf_printf(cause, "%s: the credential for %s: ", each->source, each->host);
            describe(cause, value);
            return -EINVAL;
        }
    }
    return 0;
}

void credential_store_lend(struct credential_store *store, const struct policy *policy,
                           uint64_t slots)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        struct value *value = value_of(store, each);
        if (value) {
            store->unsent |= slots & ~value->holders;
            value->holders |= slots;
            value->users |= slots;
        }
    }
}

void credential_store_refresh(struct credential_store *store, const struct policy *policy)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, NULL, &cursor));) {
        struct value *value = value_of(store, each);
        if (value && !value->refreshed) {
            provider_of(each)(value, each);
            value->refreshed = true;
        }
    }
}

static void drop(struct value *value)
{
    map_remove(&value->store->values, &value->node);
    value->store->unsent |= value->holders;
    credential_command_stop(&value->command);
    buf_free(&value->name);
    buf_free(&value->reading.text);
    free(value);
}

void credential_store_sweep(struct credential_store *store, credential_listener *on_change)
{
    map_each (node, &store->values) {
        struct value *value = CONTAINER_OF(node, struct value, node);
        if (!value->refreshed) {
            drop(value);
            continue;
        }
        if (value->unreported) {
            struct buf text = {0};
            describe(&text, value);
            on_change(store, !value->reading.fault, buf_text(&text));
            buf_free(&text);
        }
        store->unsent |= value->holders & ~value->users;
        value->holders = value->users;
        value->users = 0;
        value->refreshed = value->unreported = false;
    }
}

const char *credential_store_value(struct credential_store *store,
                                   const struct credential *credential)
{
    struct value *value = value_of(store, credential);
    return value && buf_size(&value->reading.text) ? buf_text(&value->reading.text) : NULL;
}

void credential_store_write(const struct credential_store *store, uint64_t slot, struct buf *pairs)
{
    pairs->secret = true;
    map_each (node, &store->values) {
        struct value *value = CONTAINER_OF(node, struct value, node);
        if (value->reading.fault || !(value->holders & slot))
            continue;
        http_fields_add(pairs, node->key, buf_text(&value->reading.text));
        pairs->failed |= value->reading.text.failed;
    }
}

void credential_store_free(struct credential_store *store)
{
    map_each (node, &store->values)
        drop(CONTAINER_OF(node, struct value, node));
    map_free(&store->values);
}
