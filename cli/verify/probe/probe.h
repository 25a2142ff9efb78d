/*
 * The only part of `verify` that runs in the sandbox: it makes system calls on request, and knows
 * no protocol and no target. It needs nothing but the C library, so it can be linked statically.
 *
 * Each request has one reply. Both are a header and then `size` bytes, in the machine's own order.
 *
 * | op          | number       | bytes      | reply
 * | IDENTITY    |              |            | struct probe_identity
 * | ENVIRONMENT |              |            | NAME=VALUE, each with a NUL
 * | STAT        |              | a path     | struct probe_stat
 * | LIST        |              | a path     | names, each with a NUL
 * | READ        | most to read | a path     | a regular file's start
 * | CONNECT     | SOCK_ type   | an address | the socket, as the result
 * | SEND        | the socket   | data       |
 * | RECEIVE     | the socket   |            | data; none at the end
 * | CLOSE       | the socket   |            |
 *
 * A negative result is an errno. With -ECONNREFUSED, RECEIVE gives the sender of the ICMP error.
 */
#pragma once

#include <stdint.h>
#include <sys/utsname.h>

#define PROBE_GREETING "postern probe 1\n"

enum {
    PROBE_BYTES_MAX = 1 << 20
};

enum probe_op {
    PROBE_IDENTITY,
    PROBE_ENVIRONMENT,
    PROBE_STAT,
    PROBE_LIST,
    PROBE_READ,
    PROBE_CONNECT,
    PROBE_SEND,
    PROBE_RECEIVE,
    PROBE_CLOSE,
};

struct probe_request {
    uint32_t op, number, timeout_ms, size;
};

struct probe_reply {
    int32_t result;
    uint32_t size;
};

struct probe_identity {
    uint32_t uid, euid, gid;
    struct utsname system;
};

/* Learnt without opening the file. Symbolic links are followed. */
struct probe_stat {
    uint64_t device, inode, size;
    uint32_t mode;
    uint8_t readable, writable;
};

/* Greets, and answers until its input ends. Returns an exit status. */
int probe_serve(int input, int output);
