#pragma once

/*
 * Java's objects. A collector may move them while they are read, so each step checks the object's
 * class. An object, a class or an address that cannot be found is 0.
 */

#include "daemon/runtime/hotspot/hotspot.h"

struct java_heap {
    const struct hotspot *vm;
    bool has_short_references;
    bool has_short_classes;
    bool has_compact_headers;
    /* ZGC and Shenandoah leave references to old copies, which only their barriers can follow. */
    bool uses_zgc;
    bool uses_shenandoah;
};

/* The last two are filled in at its first use. */
struct java_field {
    const char *class_name;
    const char *name;
    uint64_t class;
    uint32_t offset;
};

struct java_heap java_heap_of(const struct hotspot *vm);
/* Where `object` has the field. */
uint64_t java_field_in(const struct java_heap *heap, uint64_t object, struct java_field *field);
/* The object that the field refers to. */
uint64_t java_follow(const struct java_heap *heap, uint64_t object, struct java_field *field);
/* The name of the object's outermost class, without its package. */
void java_name_class(const struct java_heap *heap, uint64_t object, char *name, size_t size);
