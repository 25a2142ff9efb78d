/* postern log verify: whether the audit log is as it was written. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/log/chain.h"
#include "cli/log/source.h"
#include "cli/printing.h"

static int on_line(void *chain, const struct line *line)
{
    chain_add(chain, line);
    return 0;
}

static bool parse_head(char head[SHA256_HEX_SIZE], const char *text)
{
    static const char spaces[] = " \t\r\n";
    text += strspn(text, spaces);
    for (size_t i = 0; i < SHA256_HEX_SIZE - 1; i++, text++) {
        if (!isxdigit((unsigned char)*text))
            return false;
        head[i] = (char)tolower((unsigned char)*text);
    }
    return text[strspn(text, spaces)] == '\0';
}

static void print_intact(const struct chain *chain)
{
    printf("intact     seq %" PRIu64 " to %" PRIu64 "\n", chain->first_seq, chain->last.seq);
    printf("head       %s\n", chain->last.hash);
    if (chain->first_seq > 1)
        printf("start      in mid-chain: the records before seq %" PRIu64 " are not checked\n",
               chain->first_seq);
    if (chain->torn)
        printf("torn       line %" PRIu64 " of %s; %" PRIu64 " in all\n", chain->first_torn.line,
               chain->first_torn.file, chain->torn);
    if (chain->unanchored.line)
        printf("unlinked   no later hash covers the records before line %" PRIu64 " of %s\n",
               chain->unanchored.line, chain->unanchored.file);
    if (chain->chatter)
        printf("messages   %" PRIu64 " from standard error, which the chain does not cover\n",
               chain->chatter);
    if (chain->head)
        printf("--head     is seq %" PRIu64 "; records that follow it: %" PRIu64 "\n",
               chain->head_seq, chain->last.seq - chain->head_seq);
    else
        puts("end        not checked: only --head shows that it was cut or rewritten");
}

static json_t *describe_place(struct place place)
{
    if (!place.line)
        return NULL;
    return json_pack("{so? sI}", "file", json_string(place.file), "line", (json_int_t)place.line);
}

static void print_report(const struct chain *chain)
{
    json_t *fault = NULL, *after_head = NULL;
    if (chain->fault) {
        fault = json_pack("{ss sI ss}", "kind", chain_fault_name(chain->fault), "seq",
                          (json_int_t)chain->fault_seq, "detail", chain->fault_detail);
        json_object_update_new(fault, describe_place(chain->fault_place));
    } else if (chain->head) {
        after_head = json_integer((json_int_t)(chain->last.seq - chain->head_seq));
    }
    json_t *report = json_pack(
        "{sb so? sI sI sI ss? sb so? sI so? so? sI}", "ok", !chain->fault, "fault", fault,
        "records", (json_int_t)chain->records, "first_seq", (json_int_t)chain->first_seq,
        "last_seq", (json_int_t)chain->last.seq, "head", chain->fault ? NULL : chain->last.hash,
        "mid_chain", chain->first_seq > 1, "after_head", after_head, "torn",
        (json_int_t)chain->torn, "first_torn", describe_place(chain->first_torn), "unlinked",
        describe_place(chain->unanchored), "messages", (json_int_t)chain->chatter);
    print_json(report);
    json_decref(report);
}

static int verify(const struct options *options)
{
    char head[SHA256_HEX_SIZE] = "";
    if (!options->operand_count)
        return command_misused("log verify", "no file is given");
    if (options->head && !parse_head(head, options->head))
        return command_misused("log verify", "--head takes the 64 digits that `status` prints");

    struct chain chain = {.head = options->head ? head : NULL, .partial = options->partial};
    int error = source_read(&(struct source){(const char *const *)options->operands,
                                             options->operand_count, false, on_line, &chain});
    if (error)
        return error == -ENOENT ? EXIT_USAGE : EXIT_FAILURE;
    bool intact = chain_finish(&chain);
    if (options->json) {
        print_report(&chain);
    } else if (intact) {
        print_intact(&chain);
    } else {
        struct buf text = {0};
        chain_describe_fault(&text, &chain);
        puts(buf_text(&text));
        buf_free(&text);
    }
    return intact ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_log_verify(int argc, char **argv)
{
    return options_apply(argc, argv, verify);
}
