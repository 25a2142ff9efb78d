/*
 * The input is a script for one connection in the clear. Nothing that the policy denies, or that is
 * not logged, may reach an origin; the pump must come to rest; and all must be freed at the end.
 *
 * A step is '~', a letter and its argument. These act on the client, or as capitals on an origin:
 *
 *   sBYTES  sends them          fBYTES  sends an HTTP/2 frame: its type, flags, stream and payload
 *   e       ends its stream     x       resets
 *   wN      takes only N * N more bytes; without N, any number
 *
 * And these on the world, where N is one byte:
 *
 *   oN  chooses an origin; 0 is the newest      pN  pads what is next sent with N * 64 bytes
 *   rN  repeats the next step N times           b   lets the next step come in the same turn
 *   tN  lets N seconds pass                     lN  loads another policy
 *   aN  approves the oldest request, or rejects it if N is odd
 *   mN  fails the Nth allocation from now
 *   dN, nN, uN  set the outcome of dials, of lookups and of the audit log
 */
#include <ctype.h>
#include <errno.h>
#include <sys/param.h>

#include "tests/fuzz/session.h"
#include "worker/http/session.h"
#include "worker/quota/budget.h"
#include "worker/sandbox/descriptors.h"
#include "worker/sandbox/held.h"
#include "worker/sandbox/recent.h"
#include "worker/tcp/conn.h"
#include "worker/tcp/memory_account.h"
#include "worker/tcp/sibling.h"

#define SAID_MAX (256 * KIB)

enum {
    PAD_UNIT = 64,
    REPEATS_MAX = 40,
    APPROVAL_MS = 30000
};

static struct policy *policies[REGIME_COUNT];
static struct sandbox sandbox;
static struct list conns = {&conns, &conns};

static struct script {
    size_t origin, padding, repeats;
    bool batching;
    enum regime regime;
} script;

static void parse_policies(void)
{
    for (size_t i = 0; i < REGIME_COUNT; i++)
        policies[i] = parse_policy(regime_policies[i]);
}

static void recheck(bool reloaded)
{
    list_each (node, &conns)
        conn_recheck(CONTAINER_OF(node, struct conn, link), reloaded);
}

static void on_expiry(struct sandbox *expired)
{
    (void)expired;
    recheck(false);
}

/* The one connection is plain HTTP, which is always read. */
static void on_restricted_address(struct sandbox *owner, const struct addr *address)
{
    (void)owner, (void)address;
}

static void reload(enum regime regime)
{
    script.regime = regime;
    sandbox.policy = policies[regime];
    world.in_daemon = true;
    budget_follow(&sandbox);
    recheck(true);
    world.in_daemon = false;
}

static void decide(bool approve)
{
    json_t *list = held_list(""), *actor = json_object(), *described = NULL;
    const char *id = json_string_value(json_object_get(json_array_get(list, 0), "id"));
    if (id && held_settle(id, approve, 0, actor, &described) == 0)
        world.approved += approve;
    json_decref(described);
    json_decref(actor);
    json_decref(list);
}

static void say(struct link *link, struct reader bytes, bool as_frame)
{
    if (link->ended || link->error || buf_size(&link->said) > SAID_MAX)
        return;
    if (as_frame) {
        uint8_t header[9] = {0};
        header[3] = (uint8_t)reader_uint(&bytes, 1);
        header[4] = (uint8_t)reader_uint(&bytes, 1);
        header[8] = (uint8_t)reader_uint(&bytes, 1);
        header[1] = (uint8_t)((bytes.size + script.padding) >> 8);
        header[2] = (uint8_t)(bytes.size + script.padding);
        buf_append(&link->said, header, sizeof header);
    }
    buf_append(&link->said, bytes.data, bytes.size);
    memset(buf_reserve(&link->said, script.padding), 'a', script.padding);
    buf_commit(&link->said, script.padding);
}

static void act_on_link(struct link *link, int letter, struct reader argument)
{
    if (letter == 's' || letter == 'f')
        say(link, argument, letter == 'f');
    link_act(link, letter, letter == 's' ? reader_make("", 0) : argument);
}

/* What was allowed, and waits in a queue when the policy changes, may still arrive. */
static void settle(void)
{
    loop_settle();
    for (struct link *link = world.links + 1; link < world.links + world.link_count; link++) {
        link->witness.regimes |= 1U << script.regime;
        witness_examine(link);
        if (!link->blocked && link->room > 0)
            link->witness.regimes = 0;
    }
}

static void act(int letter, struct reader argument)
{
    uint8_t number = argument.size ? argument.data[0] : 0;
    size_t origin = script.origin ? script.origin : world.link_count - 1;
    if (letter && strchr("sfexw", letter))
        act_on_link(&world.links[0], letter, argument);
    else if (letter && strchr("SFEXW", letter) && origin > 0 && origin < world.link_count)
        act_on_link(&world.links[origin], tolower(letter), argument);
    else if (letter == 'o')
        script.origin = number % LINKS_MAX;
    else if (letter == 't')
        loop_pass_time(number * UINT64_C(1000));
    else if (letter == 'l')
        reload(number % REGIME_COUNT);
    else if (letter == 'a')
        decide(number % 2 == 0);
    else if (letter == 'm')
        world.allocations_left = number;
    else if (letter == 'd')
        world.dial = number % OUTCOME_COUNT;
    else if (letter == 'n')
        world.lookup = number % OUTCOME_COUNT;
    else if (letter == 'u')
        world.log = number % OUTCOME_COUNT;
}

static void take_step(struct reader step)
{
    int letter = (int)reader_uint(&step, 1);
    size_t number = step.size ? step.data[0] : 0;
    if (letter == 'p') {
        script.padding = number * PAD_UNIT;
    } else if (letter == 'r') {
        script.repeats = MIN(number, REPEATS_MAX);
    } else if (letter == 'b') {
        script.batching = true;
    } else {
        for (size_t i = 0; i <= script.repeats; i++)
            act(letter, step);
        if (!script.batching || letter == 't')
            settle();
        script.padding = script.repeats = script.batching = 0;
    }
}

static void begin(void)
{
    static const struct own_network own;
    world = (struct world){.now_ms = 1, .port = 80};
    script = (struct script){0};
    sandbox = (struct sandbox){.name = "agent",
                               .policy = policies[0],
                               .own = &own,
                               .names = &no_names,
                               .approval_ms = APPROVAL_MS,
                               .http = &session_handler,
                               .on_restricted_address = on_restricted_address};
    int error = ledger_open(memory_file("", 0), "");
    error = error ? error : budget_open(&sandbox, 0, on_expiry);
    assert(error == 0);
    const struct endpoint destination = {{AF_INET, {203, 0, 113, SITE_OPEN}}, 80};
    descriptors_take(&sandbox);
    conn_open(&sandbox, &conns, link_open(), &destination, NULL);
    world.links[0].connected = true;
}

/* Once every peer has ended and takes all that it is sent, the connection must go by itself. */
static void end(void)
{
    world.log = world.lookup = OUTCOME_GOOD;
    world.dial = OUTCOME_FAILED;
    for (size_t i = 0; i < world.link_count; i++) {
        act_on_link(&world.links[i], 'e', reader_make("", 0));
        act_on_link(&world.links[i], 'w', reader_make("", 0));
    }
    settle();
    for (int minutes = 0; minutes < 10 && world.connections > 0; minutes++)
        loop_pass_time(60 * 1000);
    settle();

    sibling_close(&sandbox);
    recent_free(sandbox.recent);
    budget_close(&sandbox);
    budget_forget(sandbox.name, 0);
    ledger_close();
    assert(world.connections == 0 && world.borrowed == 0 && memory_account_total() == 0);
    assert(sandbox.held_count == 0 && sandbox.buffered_bytes == 0);
    assert(loop_is_empty() && services_are_idle());
    for (struct link *link = world.links; link < world.links + world.link_count; link++)
        witness_free(&link->witness);
    links_free();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!policies[0])
        parse_policies();
    begin();
    for (struct reader input = reader_make(data, size); input.size > 0 && world.connections > 0;)
        take_step(take_until(&input, '~'));
    end();
    return 0;
}
