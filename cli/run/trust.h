/* Makes the command's TLS clients trust the inspection CA, beside all that they trusted before. */
#pragma once

#include "cli/run/layout.h"
#include "pki/bundle.h"

/* Adds the links through which browsers will find the CA. */
void trust_add_places(struct layout *layout);

/* Adds the system's roots, and those that the caller's variables name, while all can be seen. */
void trust_gather(struct bundle *roots);

/* In the new root, writes the files, sets the variables and covers the system's stores. */
int trust_install(const struct layout *layout, const struct buf *ca, struct bundle *roots);

/* In its place, where nothing is inspected yet: makes room for the next function. */
void trust_reserve(const struct layout *layout);

/* In a live sandbox, whose variables are fixed: covers the files that they name instead. */
int trust_install_late(const struct layout *layout, const struct buf *ca, const struct buf *roots);
