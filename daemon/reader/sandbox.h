#pragma once

#include "common/error.h"

/*
 * Gives up root, every capability, and all system calls but those that compute on memory and on
 * descriptors already held. The others fail with EPERM. There is no way back, and after a failure
 * the caller must not touch untrusted input.
 */
int sandbox_enter(struct error *error);
