/* The `files` and `env` keys: what the command of `run` may touch besides the network. */
#pragma once

#include <stddef.h>

struct policy;

enum access_kind {
    ACCESS_WRITE,
    ACCESS_READ,
    ACCESS_HIDE,
    ACCESS_KEEP_ENV,
};

struct access {
    enum access_kind kind;
    char *source;  /* "FILE:LINE" */
    char *written; /* as it stands in the file */
    char *value;   /* a variable's name, or a path: under `~`, or joined to the policy's folder */
};

/* Such as "files.write". */
const char *access_key(enum access_kind kind);

/* The entries in the order of the file; NULL past the last. */
const struct access *policy_access(const struct policy *policy, size_t index);
