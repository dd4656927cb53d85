#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/timespan.h"

#define NOW_NS (1792888200 * NS_PER_SECOND)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input is one spelling, or two with a `|` between them. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *since = strndup(size ? (const char *)data : "", size);
    char *until = since ? strchr(since, '|') : NULL;
    uint64_t span_ns, printed_ns, since_ns, until_ns;
    struct error error;

    if (!since || (!getenv("TZ") && setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1) < 0))
        return 0;
    if (until)
        *until++ = '\0';
    if (timespan_parse(since, &span_ns, &error) == 0 &&
        (timespan_parse(timespan_format(span_ns).text, &printed_ns, &error) < 0 ||
         printed_ns > span_ns || printed_ns < span_ns / 10 * 9))
        abort();
    if (timespan_parse_range(since, until, NOW_NS, &since_ns, &until_ns, &error) == 0 && until &&
        (since_ns >= until_ns || !*timespan_format_range(since_ns, until_ns).text))
        abort();
    return 0;
}
