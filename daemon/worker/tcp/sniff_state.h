/* What destination.c and sniff.c share, from the accept until no more bytes need judging. */
#pragma once

#include "wire/hello.h"
#include "worker/tcp/dial.h"
#include "worker/tcp/sibling.h"

enum expecting {
    EXPECT_NAME,
    EXPECT_SECOND_HELLO,
    EXPECT_NOTHING,
};

struct sniff {
    struct conn *conn;
    struct decision by_destination; /* what the connection may do if it gives no name */
    const char *tcp_host;           /* that policy's `tcp` host that is being looked up */
    size_t tcp_host_cursor;
    struct lookup lookup;
    struct sibling_wait siblings;

    struct buf unjudged; /* from the client */
    enum expecting expecting;
    struct hello hello;
    struct hello_retry retry;
    struct dial dial;
};

/* The two ways out of ACCEPTED. */
void sniff_start_reading(struct conn *conn);
void sniff_start_dial(struct conn *conn);
