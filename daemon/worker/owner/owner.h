/* Who owns a socket, as far as the kernel tells. Every function takes NULL, for an unknown one. */
#pragma once

#include <stdint.h>

#include "audit/audit.h"

struct owner;

/* `pid` may be zero and `exe` empty. NULL if there is no memory. */
struct owner *owner_new(uint32_t uid, uint32_t pid, const char *exe);

struct owner *owner_ref(struct owner *sender);
void owner_unref(struct owner *sender);

/* The record then points into the sender. */
void owner_describe(const struct owner *sender, struct audit_record *record);
