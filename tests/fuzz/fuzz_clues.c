/* The input is three lines: a name that was denied, a process's arguments, and its variables. */
#include "policy/advice.h"
#include "tests/fuzz/fuzz.h"
#include "wire/clues.h"

static struct policy *parse(const char *rule)
{
    struct policy_input input = {.allow = &rule, .allow_count = 1};
    struct policy *policy = NULL;
    struct buf error = {0};
    check_explained(policy_parse(&policy, &input, &error), &error);
    return policy;
}

/* The flag is one shell word, and the rule in it allows the attempt. */
static void check_advice(const struct attempt *attempt)
{
    struct policy *before = parse("192.0.2.1:1");
    struct buf flag = {0};
    assert(advice_write(&flag, before, attempt, (struct own_network){0}));
    assert(is_printable(buf_data(&flag), buf_size(&flag), ""));
    const char *word = buf_text(&flag) + strlen("--allow ");
    bool quoted = word[0] == '\'';
    char *rule = strndup(word + quoted, strlen(word) - (quoted ? 2 : 0));
    assert(rule && !strpbrk(rule, quoted ? "'" : "' \"$;&|*"));
    struct policy *after = parse(rule);
    assert(after && policy_judge_name(after, attempt->host, attempt->destination.port,
                                      attempt->protocol, false)
                        .allow);
    free(rule);
    buf_free(&flag);
    policy_unref(before);
    policy_unref(after);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct reader input = reader_make(data, size);
    struct reader name = take_until(&input, '\n'), arguments = take_until(&input, '\n');
    struct clues clues;
    clues_read(&clues, (struct clue_source){(const char *)arguments.data, arguments.size},
               (struct clue_source){(const char *)input.data, input.size});
    assert(clues.count <= CLUES_MAX);

    char host[NAME_SIZE];
    if (name_canonical(host, (const char *)name.data, name.size) < 0)
        return 0;
    struct clue clue = clues_find(&clues, host);
    assert(clue.use != CLUE_TCP || clue.port);
    if (clue.port && clue.port != 53)
        check_advice(&(struct attempt){host,
                                       {.port = clue.port},
                                       clue.use == CLUE_TCP ? PROTOCOL_TCP : PROTOCOL_TLS,
                                       size % 2});
    return 0;
}
