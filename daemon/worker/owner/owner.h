/* Who owns a socket, as far as the kernel tells. Every function takes NULL, for an unknown one. */
#pragma once

#include <stdint.h>

#include "audit/audit.h"
#include "wire/clues.h"

struct owner;

/* `pid` may be zero and `exe` empty. NULL if there is no memory. */
struct owner *owner_new(uint32_t uid, uint32_t pid, const char *exe);

/* Copies them, once. Without memory the owner has none. */
void owner_set_clues(struct owner *owner, const struct clues *clues);

struct owner *owner_ref(struct owner *owner);
void owner_unref(struct owner *owner);

/* The record then points into the owner. */
void owner_describe(const struct owner *owner, struct audit_record *record);
