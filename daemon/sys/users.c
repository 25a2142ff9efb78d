#include "sys/users.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sys/files.h"
#include "sys/log.h"

#define SUBUID_PATH "/etc/subuid"
#define SUBUID_MAX_BYTES (64 * MIB)

/* For images that have no user database. */
#define NOBODY_ID "65534"

/* Returns what follows the number; NULL if there is none. All ones would mean "do not change". */
static const char *parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long long number = strtoull(text, &end, 10);
    *id = (uint32_t)number;
    return isdigit((unsigned char)text[0]) && number < UINT32_MAX ? end : NULL;
}

static bool find(struct identity *identity, const char *text)
{
    const struct passwd *user = getpwnam(text);
    if (user) {
        identity->uid = user->pw_uid;
        identity->gid = user->pw_gid;
        return true;
    }
    const char *rest = parse_id(text, &identity->uid);
    if (!rest)
        return false;
    user = getpwuid(identity->uid);
    identity->gid = user ? user->pw_gid : identity->uid;
    if (*rest == ':')
        rest = parse_id(rest + 1, &identity->gid);
    return rest && !*rest;
}

static const char *explain(int error)
{
    if (error == -EINVAL)
        return "it is not mapped in this user namespace";
    return error == -EPERM ? "that takes CAP_SETUID and CAP_SETGID" : strerror(-error);
}

int user_choose(struct identity *identity, const char *run_as)
{
    const char *name = run_as;
    if (!name)
        name = getpwnam("postern") ? "postern" : getpwnam("nobody") ? "nobody" : NOBODY_ID;
    if (!find(identity, name)) {
        log_msg("--run-as %s: there is no such user", name);
        return -EINVAL;
    }
    identity->change = identity->uid != geteuid() || identity->gid != getegid();
    int error = identity->change ? privilege_can_become(identity) : 0;
    if (!error)
        return 0;
    if (run_as) {
        log_msg("cannot run the worker as %s: %s", name, explain(error));
        return -EPERM;
    }
    *identity = (struct identity){.uid = geteuid(), .gid = getegid()};
    log_msg("the worker stays uid %u, without capabilities; it cannot become %s: %s", identity->uid,
            name, explain(error));
    return 0;
}

/* A line is OWNER:FIRST:COUNT, and the owner is a name or a number. */
static void add_subordinate(struct buf *ranges, char *line, const char *name, uint32_t uid)
{
    const char *owner = strsep(&line, ":"), *first = strsep(&line, ":");
    uint32_t owner_uid, count;
    struct uid_range range;
    if (!line || !parse_id(first, &range.first) || !parse_id(line, &count) || !count)
        return;
    const char *after = parse_id(owner, &owner_uid);
    range.last = count - 1 > UINT32_MAX - range.first ? UINT32_MAX : range.first + (count - 1);
    if (strcmp(owner, name) == 0 || (after && !*after && owner_uid == uid))
        buf_append(ranges, &range, sizeof range);
}

int user_list_uids(struct buf *ranges, const char *option, const char *name)
{
    struct identity user;
    if (strchr(name, ':') || !find(&user, name)) {
        log_msg("%s %s: there is no such user", option, name);
        return -EINVAL;
    }
    buf_append(ranges, &(struct uid_range){user.uid, user.uid}, sizeof(struct uid_range));
    const struct passwd *known = getpwnam(name) ? NULL : getpwuid(user.uid);
    struct buf text = {0};
    int error = file_read(SUBUID_PATH, SUBUID_MAX_BYTES, &text);
    char *rest = !error && *buf_text(&text) ? (char *)text.memory : NULL;
    while (rest)
        add_subordinate(ranges, strsep(&rest, "\n"), known ? known->pw_name : name, user.uid);
    if (!error || error == -ENOENT)
        error = ranges->failed || text.failed ? -ENOMEM : 0;
    if (error)
        log_msg("cannot read " SUBUID_PATH ": %s", strerror(-error));
    buf_free(&text);
    return error;
}
