/* The system's trust, read for a worker that can open no file. */
#pragma once

#include "base/buf.h"

/*
 * Fills the empty `roots` with PEM: SSL_CERT_FILE, or else the system's bundle, and SSL_CERT_DIR.
 * Having none is an error, which `cause` explains.
 */
int roots_read(struct buf *roots, struct buf *cause);
