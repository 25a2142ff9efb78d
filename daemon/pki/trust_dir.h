/* The files by which a workload trusts the inspection CA. None of them is secret. */
#pragma once

#include "pki/bundle.h"

#define TRUST_CA_NAME "ca.pem"              /* the CA alone */
#define TRUST_BUNDLE_NAME "bundle.pem"      /* the roots and the CA */
#define TRUST_JAVA_NAME "truststore.jks"    /* the same, for Java */
#define TRUST_CHROMIUM_NAME "chromium.json" /* a policy with the CA alone */

/*
 * Adds the CA, given in PEM, to `roots`, makes the directory, and replaces each file in one step.
 * Anyone may read them. It follows only root's and this user's links. It says why it fails.
 */
int trust_dir_write(const char *path, const struct buf *ca, struct bundle *roots);
