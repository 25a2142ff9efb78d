/*
 * A sandbox's share of the worker's descriptors. Whatever it can make the worker hold counts as one
 * connection, of two descriptors: a connection, a further origin, a UDP flow, a DNS question.
 */
#pragma once

#include "worker/sandbox/sandbox.h"

#define DESCRIPTORS_SPENT "the sandbox holds its share of all connections"

/* Returns whether there was room. */
bool descriptors_take(struct sandbox *sandbox);
void descriptors_give_back(struct sandbox *sandbox);

/* A sandbox came or went. */
void descriptors_count_sandbox(int change);

/* In connections. */
size_t descriptors_capacity(void);
