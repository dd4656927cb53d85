#pragma once

#include "common/macro.h"

/*
 * Binary search: how many of `count` items, sorted by `member`, have it at or below `value`. It
 * takes no branch on the items, since the next half cannot be predicted, but fetches from both.
 */
#define COUNT_AT_MOST(items, count, member, value)                                                 \
    ({                                                                                             \
        size_t first_ = 0, left_ = (count);                                                        \
        uint64_t value_ = (value);                                                                 \
                                                                                                   \
        for (; left_ > 1; left_ -= left_ / 2) {                                                    \
            __builtin_prefetch(&(items)[first_ + left_ / 4]);                                      \
            __builtin_prefetch(&(items)[first_ + left_ / 2 + left_ / 4]);                          \
            first_ += (items)[first_ + left_ / 2].member <= value_ ? left_ / 2 : 0;                \
        }                                                                                          \
        first_ + (left_ && (items)[first_].member <= value_);                                      \
    })
