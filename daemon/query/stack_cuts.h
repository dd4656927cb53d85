#pragma once

/* Where to end each stack, so that a flame graph is not sent the calls that it would not draw. */

#include "daemon/query/fold.h"

/*
 * Fills `cuts`, which has an item for each stack of the selection, with the part of that stack
 * before a call that has less than `percent` of both the period and the time. Roots always stay,
 * and so may a few small calls. 0 or -ENOMEM.
 */
int stack_cuts_find(struct fold *fold, double percent, uint32_t *cuts);
