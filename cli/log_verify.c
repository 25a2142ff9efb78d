/* postern log verify: whether the audit log is as it was written. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/common/print.h"
#include "cli/log/chain.h"
#include "cli/log/reader.h"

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
    if (chain->unlinked.line)
        printf("unlinked   no later hash covers the records before line %" PRIu64 " of %s\n",
               chain->unlinked.line, chain->unlinked.file);
    if (chain->messages)
        printf("messages   %" PRIu64 " from standard error, which the chain does not cover\n",
               chain->messages);
    if (chain->head)
        printf("--head     is seq %" PRIu64 "; records that follow it: %" PRIu64 "\n",
               chain->head_seq, chain->last.seq - chain->head_seq);
    else
        puts("end        not checked: only --head shows that it was cut or rewritten");
}

static json_t *describe_position(struct position position)
{
    if (!position.line)
        return NULL;
    return json_pack("{so? sI}", "file", json_string(position.file), "line",
                     (json_int_t)position.line);
}

static void print_report(const struct chain *chain)
{
    json_t *fault = NULL, *after_head = NULL;
    if (chain->fault) {
        fault = json_pack("{ss sI ss}", "kind", chain_fault_name(chain->fault), "seq",
                          (json_int_t)chain->fault_seq, "detail", chain->fault_detail);
        json_object_update_new(fault, describe_position(chain->fault_position));
    } else if (chain->head) {
        after_head = json_integer((json_int_t)(chain->last.seq - chain->head_seq));
    }
    json_t *report = json_pack(
        "{sb so? sI sI sI ss? sb so? sI so? so? sI}", "ok", !chain->fault, "fault", fault,
        "records", (json_int_t)chain->records, "first_seq", (json_int_t)chain->first_seq,
        "last_seq", (json_int_t)chain->last.seq, "head", chain->fault ? NULL : chain->last.hash,
        "mid_chain", chain->first_seq > 1, "after_head", after_head, "torn",
        (json_int_t)chain->torn, "first_torn", describe_position(chain->first_torn), "unlinked",
        describe_position(chain->unlinked), "messages", (json_int_t)chain->messages);
    print_json(report);
    json_decref(report);
}

int command_log_verify(const struct options *options)
{
    char head[SHA256_HEX_SIZE] = "";
    if (!options->operand_count)
        return options_misused(options, "no file is given");
    if (options->head && !parse_head(head, options->head))
        return options_misused(options, "--head takes the 64 digits that `status` prints");

    struct chain chain = {.head = options->head ? head : NULL, .partial = options->partial};
    int error = reader_read_files(
        (struct text_list){(const char *const *)options->operands, options->operand_count}, false,
        chain_add, &chain);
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
        print_buf(&text);
        putchar('\n');
    }
    return intact ? EXIT_SUCCESS : EXIT_FAILURE;
}
