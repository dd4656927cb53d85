#pragma once

/*
 * Writing to a CPU's ring. Waking its worker costs more than a sample, so most records wait.
 *
 * A program writes only to the ring of the CPU that it runs on. A contended ring would fire the
 * lock tracepoints with its own lock held, and their program would then wait for that lock for
 * ever.
 */

#include "bpf/maps.h"
#include "bpf/record.h"

#define URGENT_WAKEUP_INTERVAL_NS 4000000
#define WAKEUP_INTERVAL_NS 500000
#define SLOW_FILLING_NS 100000000

static __always_inline void *ring_here(void) {
    return array_at(&rings, bpf_get_smp_processor_id());
}

/* Lets the next record wake the worker, if this program has not yet. It may be about to end. */
static __always_inline void ring_hurry_for(__u64 image_id) {
    struct wakeup *last = array_at(&last_wakeups, 0);

    if (last && last->image_id != image_id)
        *last = (struct wakeup){0, image_id, last->bytes};
}

/* Asking the ring costs as much as writing to it, so that is done only if it might be filling. */
static __always_inline bool ring_is_filling(void *ring, struct wakeup *last, __u64 size,
                                            __u64 eighths) {
    last->bytes += size + BPF_RINGBUF_HDR_SZ;
    if (last->bytes <= RING_BYTES_MIN / 8 * eighths)
        return false;
    last->bytes = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    return last->bytes > bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / 8 * eighths;
}

/*
 * The flags to submit a record with. An urgent one needs the worker while its process is alive.
 * Samples come at a steady rate, so if they fill the ring slowly they may take more of it.
 */
static __always_inline __u64 ring_wakeup_flags(void *ring, const struct record_header *header,
                                               __u64 size, bool urgent) {
    __u64 interval_ns = urgent ? URGENT_WAKEUP_INTERVAL_NS : RING_QUIET_NS, quiet_ns;
    struct wakeup *last = array_at(&last_wakeups, 0);

    if (!last)
        return BPF_RB_NO_WAKEUP;
    quiet_ns = header->time_ns - last->time_ns;
    if (ring_is_filling(ring, last, size,
                        header->kind == RECORD_SAMPLE && quiet_ns > SLOW_FILLING_NS ? 2 : 1))
        interval_ns = WAKEUP_INTERVAL_NS;
    if (quiet_ns < interval_ns)
        return BPF_RB_NO_WAKEUP;
    last->time_ns = header->time_ns;
    return BPF_RB_FORCE_WAKEUP;
}

/*
 * Sends a brief record: `header`, whose fields are set here, and the `payload_size` bytes that
 * follow it, a multiple of 8. Returns 0 or a negative errno.
 */
static __always_inline long ring_send_brief(struct record_header *header, enum record_kind kind,
                                            __u64 payload_size, bool urgent) {
    void *ring = ring_here();

    if (!ring)
        return -ENOENT;
    header->time_ns = bpf_ktime_get_ns();
    header->kind = kind;
    header->cpu = bpf_get_smp_processor_id();
    header->payload_size = payload_size;
    return bpf_ringbuf_output(
        ring, header, sizeof(*header) + payload_size,
        ring_wakeup_flags(ring, header, sizeof(*header) + payload_size, urgent));
}
