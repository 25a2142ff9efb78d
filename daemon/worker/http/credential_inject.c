#include "worker/http/credential_inject.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "ipc/credential.h"

/* A value that is lost or no longer used is not sent, but still blanked. Texts end with a NUL. */
struct value {
    struct map_node node;
    struct buf name;
    struct buf text;
    struct buf former;   /* before the last rotation; an origin may still accept it */
    unsigned generation; /* in which the supervisor last named it */
};

static struct {
    struct map values;
    unsigned generation;
} store;

static struct value *lookup(const void *name, size_t size)
{
    struct map_node *node = map_find(&store.values, name, size);
    return node ? CONTAINER_OF(node, struct value, node) : NULL;
}

static void value_free(struct value *value)
{
    buf_free(&value->name);
    buf_free(&value->text);
    buf_free(&value->former);
    free(value);
}

static struct value *obtain(const char *name)
{
    struct value *value = lookup(name, strlen(name));
    if (value || !(value = calloc(1, sizeof *value)))
        return value;
    buf_append_text(&value->name, name);
    if (!value->name.failed &&
        map_insert(&store.values, &value->node, buf_data(&value->name), strlen(name)) == 0)
        return value;
    value_free(value);
    return NULL;
}

int credential_set_values(const struct buf *pairs)
{
    store.generation++;
    for (struct http_field pair = {0}; http_fields_next(pairs, &pair);) {
        struct value *value = obtain(pair.name);
        if (!value)
            return -ENOMEM;
        if (strcmp((const char *)buf_data(&value->text), pair.value) != 0) {
            buf_free(&value->former);
            value->former = value->text;
            value->text = BUF_SECRET;
            buf_append(&value->text, pair.value, strlen(pair.value) + 1);
        }
        if (value->text.failed)
            return -ENOMEM;
        value->generation = store.generation;
    }
    return 0;
}

unsigned credential_generation(void)
{
    return store.generation;
}

/* `*failed` is set if memory ran out. */
static const struct value *find_value(const struct credential *credential, bool *failed)
{
    struct buf name = {0};
    credential_name(&name, credential);
    const struct value *value = name.failed ? NULL : lookup(buf_data(&name), buf_size(&name));
    *failed |= name.failed;
    buf_free(&name);
    return value;
}

const char *credential_value(const struct credential *credential)
{
    const struct value *value = find_value(credential, &(bool){false});
    bool usable = value && value->generation == store.generation && buf_size(&value->text) > 1;
    return usable ? (const char *)buf_data(&value->text) : NULL;
}

bool credential_is_pending(const struct policy *policy, const char *host)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, host, &cursor));) {
        const struct value *value = each->command ? find_value(each, &(bool){false}) : NULL;
        if (value && value->generation == store.generation && buf_size(&value->text) <= 1)
            return true;
    }
    return false;
}

static bool is_header_of(const char *name, const void *credential)
{
    const struct credential *own = credential;
    return http_names_alike(own->header, name) ||
           (own->aws_services && http_names_alike("x-amz-security-token", name));
}

void credential_remove(const struct policy *policy, const char *host, struct buf *fields)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, host, &cursor));)
        http_fields_drop(fields, is_header_of, each);
}

static void add_header(struct buf *fields, const struct credential *credential, const char *value)
{
    struct buf text = {0};
    credential_format(&text, credential, value);
    fields->secret = true;
    http_fields_add(fields, credential->header, buf_text(&text));
    fields->failed |= text.failed;
    buf_free(&text);
}

int credential_inject(const struct policy *policy, const char *host, struct buf *fields)
{
    int count = 0;
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, host, &cursor));) {
        if (each->aws_services)
            continue;
        const char *value = credential_value(each);
        if (!value)
            return -ENOKEY;
        add_header(fields, each, value);
        count++;
    }
    return fields->failed ? -ENOMEM : count;
}

/* Takes `form`, and leaves out its first `skip` bytes. */
static void add_form(struct redactor *redactor, struct buf *form, size_t skip)
{
    const char *text = buf_text(form);
    redactor_add(redactor, text + strnlen(text, skip));
    redactor->secrets.failed |= form->failed;
    buf_free(form);
}

/* Within any longer base64, the value starts `offset` bytes into a group of three. */
static void add_base64(struct redactor *redactor, const char *value, size_t offset)
{
    struct buf bytes = BUF_SECRET, form = BUF_SECRET;
    buf_append(&bytes, "..", offset);
    buf_append_text(&bytes, value);
    credential_encode_base64(&form, &bytes);
    /* The characters at either end depend on the value's neighbours too. */
    if (!form.failed)
        form.end = buf_size(&bytes) * 8 / 6;
    add_form(redactor, &form, (offset * 8 + 5) / 6);
    buf_free(&bytes);
}

static void add_value(struct redactor *redactor, const struct credential *credential,
                      const char *value)
{
    if (!value[0])
        return;
    bool is_short = strlen(value) < REDACT_SECRET_MIN;
    struct buf form = BUF_SECRET;
    if (credential->username)
        credential_encode_basic(&form, credential->username, value);
    else if (is_short)
        credential_format(&form, credential, value);
    add_form(redactor, &form, 0);
    redactor_add(redactor, value);
    for (size_t offset = 0; !is_short && offset < 3; offset++)
        add_base64(redactor, value, offset);
}

/* AWS's value is a key's ID, which is no secret, and then words that each are one. */
static void add_words(struct redactor *redactor, const struct credential *credential,
                      const struct buf *value)
{
    const char *text = (const char *)buf_data(value);
    if (!credential->aws_services)
        add_value(redactor, credential, text);
    while (credential->aws_services && (text = strchr(text, ' '))) {
        struct buf word = BUF_SECRET;
        text++;
        buf_append(&word, text, strcspn(text, " "));
        add_value(redactor, credential, buf_text(&word));
        redactor->secrets.failed |= word.failed;
        buf_free(&word);
    }
}

void credential_add_secrets(struct redactor *redactor, const struct policy *policy,
                            const char *host)
{
    size_t cursor = 0;
    for (const struct credential *each; (each = policy_next_credential(policy, host, &cursor));) {
        const struct value *value = find_value(each, &redactor->secrets.failed);
        if (!value)
            continue;
        add_words(redactor, each, &value->text);
        add_words(redactor, each, &value->former);
    }
}

void credential_free_values(void)
{
    map_each (node, &store.values)
        value_free(CONTAINER_OF(node, struct value, node));
    map_free(&store.values);
}
