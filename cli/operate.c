#include "cli/operate.h"
#include "cli/printing.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/client/client.h"
#include "cli/log/record.h"
#include "sys/log.h"

json_t *operate_request(const char *op, const char *sandbox)
{
    return json_pack("{ss so*}", "op", op, "sandbox", sandbox ? message_string(sandbox) : NULL);
}

static size_t say_each(const json_t *reply, const char *key, const char *label)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(reply, key), i, each) {
        struct buf text = {0};
        append_printable(&text, json_string_value(each), json_string_length(each));
        log_msg("%s: %s", label, buf_text(&text));
        buf_free(&text);
    }
    return i;
}

size_t operate_say_notes(const json_t *reply)
{
    (void)fflush(stdout);
    say_each(reply, "warnings", "warning");
    return say_each(reply, "leaks", "traffic may still flow");
}

int operate(const struct options *options, json_t *body, void (*print)(const json_t *reply))
{
    if (options->sandbox)
        json_object_set_new(body, "sandbox", message_string(options->sandbox));
    struct message reply;
    int error = client_request(options->state_dir, options->sandbox, body, &reply);
    if (error)
        return error == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    if (!options->json)
        make_printable(reply.body);
    (options->json ? print_json : print)(reply.body);
    size_t leaks = operate_say_notes(reply.body);
    message_free(&reply);
    return leaks ? EXIT_FAILURE : EXIT_SUCCESS;
}
