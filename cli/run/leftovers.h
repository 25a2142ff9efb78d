/* The processes that a command leaves behind, which init's exit kills. */
#pragma once

/*
 * For init, just before that. The kernel would end their connections with a FIN, and an upload that
 * postern cut short would look whole. This makes it send a reset.
 */
void leftovers_cut_streams(void);
