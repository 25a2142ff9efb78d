/*
 * Under `run`, the process that tells the worker who holds a socket. The worker can open no file,
 * and the supervisor must never wait on the command's /proc entries. The finder joins the sandbox's
 * network but not its PID namespace, so the command cannot name it, and it keeps no capability.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <uv.h>

#include "worker/owner/diag.h"

/* Each question gets one answer, in order, on a SOCK_SEQPACKET pair. */
struct finder_question {
    uint64_t asked_ns; /* uv_hrtime(), and different for each */
    struct flow flow;
};

struct finder_answer {
    uint64_t asked_ns;
    bool found;
    uint32_t uid, pid;
    char exe[PATH_MAX]; /* sent without its NUL and what follows */
};

/* The supervisor's side. Zeroed, there is none. */
struct finder {
    uv_poll_t first_question;
    int channel, inside;
    pid_t init, pid;
};

/*
 * Returns the worker's end of the pair, or says why not. The process starts at the first question.
 * `inside` is any socket of the sandbox's network, and stays the caller's.
 */
int finder_open(struct finder *finder, uv_loop_t *loop, int inside, pid_t init);

/* The loop must then finish closing its handles before `finder` is freed. */
void finder_close(struct finder *finder);
