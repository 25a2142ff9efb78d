/* postern as a chained CNI plugin (CNI specification 1.1, sections 2 and 5). */
#pragma once

#define CNI_TYPE "postern"
#define CNI_ANNOTATIONS "io.kubernetes.cri.pod-annotations"

/* Serves one call, from the environment and standard input. Returns the exit status. */
int cni_plugin_main(const char *command);
