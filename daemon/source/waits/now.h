#pragma once

#include "common/protocol/request.h"

/* Who asks for the waits in progress. Only processes that they will be shown are looked into. */
struct waits_asker {
    uint32_t uid;
    bool sees_all;
    struct numbers pids; /* empty: all */
};
