/*
 * Files are read again by their paths rather than watched, which follows every way of rotating one:
 * a rewrite, a rename, a swap of links anywhere above it, a new mount.
 */
#include "supervisor/credential_store.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/credential.h"
#include "sys/files.h"
#include "wire/http.h"

#define VALUE_MAX_BYTES (16 * KIB)

struct reading {
    struct buf text;   /* empty unless it is usable */
    int error;         /* from the system, or else */
    const char *fault; /* a constant clause */
};

struct value {
    struct map_node node;
    struct credential_store *store;
    struct buf name;
    struct reading reading;
    bool refreshed, unreported;
};

static const char too_long[] = "is longer than 16 KiB";

static bool starts_with(const uint8_t *data, size_t size, const char *mark)
{
    return size >= strlen(mark) && memcmp(data, mark, strlen(mark)) == 0;
}

/* Drops what editors and `echo` put around a value. Returns what is wrong with it, or NULL. */
static const char *clean(const uint8_t *data, size_t size, struct buf *text)
{
    static const char bom[] = "\xef\xbb\xbf";
    if (size > VALUE_MAX_BYTES)
        return too_long;
    if (starts_with(data, size, "\xff\xfe") || starts_with(data, size, "\xfe\xff"))
        return "is UTF-16; save it as UTF-8";
    size_t first = starts_with(data, size, bom) ? strlen(bom) : 0;
    while (first < size && isspace(data[first]))
        first++;
    while (first < size && isspace(data[size - 1]))
        size--;
    if (first == size)
        return "is empty";
    for (size_t i = first; i < size; i++) {
        if (data[i] == '\n' || data[i] == '\r')
            return "has more than one line";
        if (iscntrl(data[i]))
            return "holds a control character";
    }
    text->secret = true;
    buf_append(text, data + first, size - first);
    return text->failed ? "does not fit in memory" : NULL;
}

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
        value->store->unsent = true;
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

static void provide_file(struct value *value, const struct credential *credential)
{
    struct reading reading = {0};
    struct buf file = BUF_SECRET;
    int error = file_read_regular(credential->file, VALUE_MAX_BYTES, &file);
    if (error == -EFBIG)
        reading.fault = too_long;
    else if (error == -ESPIPE)
        reading.fault = "is not a regular file";
    else if (error)
        reading = (struct reading){.error = error, .fault = "cannot be read"};
    else
        reading.fault = clean(buf_data(&file), buf_size(&file), &reading.text);
    buf_free(&file);
    deliver(value, reading);
}

static void provide_variable(struct value *value, const struct credential *credential)
{
    struct reading reading = {.fault = "is not set"};
    const char *text = getenv(credential->env);
    if (text)
        reading.fault = clean((const uint8_t *)text, strlen(text), &reading.text);
    deliver(value, reading);
}

static provider *provider_of(const struct credential *credential)
{
    return credential->file ? provide_file : provide_variable;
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
        provider_of(each)(value, each);
        if (value->reading.fault) {
            buf_printf(cause, "%s: the credential for %s: ", each->source, each->host);
            describe(cause, value);
            return -EINVAL;
        }
    }
    return 0;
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
    value->store->unsent |= !value->reading.fault;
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
        value->refreshed = value->unreported = false;
    }
}

const char *credential_store_value(struct credential_store *store,
                                   const struct credential *credential)
{
    struct value *value = value_of(store, credential);
    return value && buf_size(&value->reading.text) ? buf_text(&value->reading.text) : NULL;
}

void credential_store_write(const struct credential_store *store, struct buf *pairs)
{
    pairs->secret = true;
    map_each (node, &store->values) {
        struct value *value = CONTAINER_OF(node, struct value, node);
        if (value->reading.fault)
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
