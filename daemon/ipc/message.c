#include "ipc/message.h"

#include <errno.h>

#include "base/text.h"
#include "sys/fdpass.h"

static bool is_declared(const struct message_type *type, const char *name, const json_t *value)
{
    json_type found = json_is_boolean(value) ? JSON_TRUE : json_typeof(value);
    for (size_t i = 0; i < MESSAGE_MAX_MEMBERS && type->members[i].name; i++)
        if (strcmp(type->members[i].name, name) == 0)
            return type->members[i].type == found;
    return false;
}

int message_check(const struct message *message, const struct message_type *type)
{
    static const struct message_type common = {.members = {{"op", JSON_STRING},
                                                           {"seq", JSON_INTEGER},
                                                           {"fds", JSON_INTEGER},
                                                           {"sandbox", JSON_STRING}}};
    const char *name;
    json_t *value;
    json_object_foreach (message->body, name, value)
        if (!is_declared(&common, name, value) && !is_declared(type, name, value))
            return -EBADMSG;
    return 0;
}

void message_free(struct message *message)
{
    json_decref(message->body);
    buf_free(&message->payload);
    fdpass_close(message->fds, message->fd_count);
    *message = (struct message){0};
}

const char *message_text(const struct message *message, const char *key)
{
    const char *text = json_string_value(json_object_get(message->body, key));
    return text ? text : "";
}

json_int_t message_number(const struct message *message, const char *key)
{
    return json_integer_value(json_object_get(message->body, key));
}

bool message_flag(const struct message *message, const char *key)
{
    return json_is_true(json_object_get(message->body, key));
}

json_t *message_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    struct buf escaped = {0};
    text_escape(&escaped, text, strlen(text));
    string = json_string(buf_text(&escaped));
    buf_free(&escaped);
    return string;
}
