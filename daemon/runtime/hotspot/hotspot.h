#pragma once

/* HotSpot 8 to 25, for the files of this folder. bpf/runtime/hotspot_layout.h has its words. */

#include <errno.h>

#include "common/cursor.h"
#include "daemon/runtime/hotspot/lock_items.h"
#include "daemon/runtime/runtime.h"

/*
 * What profd needs of the tables in which the VM describes itself to debuggers. A value is a
 * field's offset, a static variable's address or a type's size. Each is followed by whether all
 * versions have it, and by the names that it has had.
 */
#define HOTSPOT_ITEMS(X)                                                                           \
    X(VM_MAJOR, true, "Abstract_VM_Version::_vm_major_version")                                    \
    HOTSPOT_LOCK_ITEMS(X)                                                                          \
    X(VM_RELEASE, true, "Abstract_VM_Version::_s_vm_release")                                      \
    X(THREAD_COUNT, true, "Threads::_number_of_threads")                                           \
    X(THREAD_STACK_BASE, true, "JavaThread::_stack_base", "Thread::_stack_base")                   \
    X(THREAD_STACK_SIZE, true, "JavaThread::_stack_size", "Thread::_stack_size")                   \
    X(THREAD_ANCHOR, true, "JavaThread::_anchor")                                                  \
    X(THREAD_MONITOR, true, "JavaThread::_current_pending_monitor",                                \
      "Thread::_current_pending_monitor")                                                          \
    X(INTERPRETER, true, "AbstractInterpreter::_code")                                             \
    X(QUEUE_START, true, "StubQueue::_stub_buffer")                                                \
    X(QUEUE_END, true, "StubQueue::_queue_end")                                                    \
    X(CALL_STUB, true, "StubRoutines::_call_stub_return_address")                                  \
    X(ONLY_HEAP, false, "CodeCache::_heap")                                                        \
    X(HEAPS, false, "CodeCache::_heaps")                                                           \
    X(ARRAY_LENGTH, true, "GrowableArrayBase::_len", "GenericGrowableArray::_len")                 \
    X(ARRAY_ITEMS, true, "GrowableArray<int>::_data")                                              \
    X(HEAP_MEMORY, true, "CodeHeap::_memory")                                                      \
    X(HEAP_SEGMENT_MAP, true, "CodeHeap::_segmap")                                                 \
    X(HEAP_SEGMENT_BITS, true, "CodeHeap::_log2_segment_size")                                     \
    X(SPACE_START, true, "VirtualSpace::_low_boundary")                                            \
    X(SPACE_END, true, "VirtualSpace::_high_boundary")                                             \
    X(SIZEOF_BLOCK, true, "HeapBlock")                                                             \
    X(BLOCK_USED, true, "HeapBlock::Header::_used")                                                \
    X(BLOB_NAME, true, "CodeBlob::_name")                                                          \
    X(BLOB_SIZE, true, "CodeBlob::_size")                                                          \
    X(BLOB_HEADER_SIZE, true, "CodeBlob::_header_size")                                            \
    X(BLOB_FRAME_SIZE, true, "CodeBlob::_frame_size")                                              \
    X(BLOB_FRAME_COMPLETE, true, "CodeBlob::_frame_complete_offset")                               \
    X(BLOB_CODE_ADDRESS, false, "CodeBlob::_code_begin")                                           \
    X(BLOB_CODE_OFFSET, false, "CodeBlob::_code_offset")                                           \
    X(BLOB_DATA_OFFSET, true, "CodeBlob::_data_offset")                                            \
    X(BLOB_MUTABLE, false, "CodeBlob::_mutable_data")                                              \
    X(BLOB_MUTABLE_METADATA, false, "CodeBlob::_relocation_size")                                  \
    X(SIZEOF_NMETHOD, true, "nmethod")                                                             \
    X(NMETHOD_METHOD, true, "nmethod::_method", "CompiledMethod::_method")                         \
    X(NMETHOD_COMPILE_ID, true, "nmethod::_compile_id")                                            \
    X(NMETHOD_ORIGINAL_PC, true, "nmethod::_orig_pc_offset")                                       \
    X(NMETHOD_STUBS, true, "nmethod::_stub_offset")                                                \
    X(NMETHOD_DEOPT_ADDRESS, false, "CompiledMethod::_deopt_handler_begin")                        \
    X(NMETHOD_DEOPT_OFFSET, false, "nmethod::_deopt_handler_offset",                               \
      "nmethod::_deoptimize_offset")                                                               \
    X(NMETHOD_DEOPT_OF_HANDLE, true, "nmethod::_deopt_mh_handler_offset",                          \
      "CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deoptimize_mh_offset")                 \
    X(NMETHOD_IMMUTABLE, false, "nmethod::_immutable_data")                                        \
    X(NMETHOD_METADATA, false, "nmethod::_metadata_offset")                                        \
    X(NMETHOD_SCOPES_ADDRESS, false, "CompiledMethod::_scopes_data_begin")                         \
    X(NMETHOD_SCOPES_OFFSET, false, "nmethod::_scopes_data_offset")                                \
    X(NMETHOD_POINTS, true, "nmethod::_scopes_pcs_offset")                                         \
    X(NMETHOD_DEPENDENCIES, false, "nmethod::_dependencies_offset")                                \
    X(SIZEOF_POINT, true, "PcDesc")                                                                \
    X(POINT_OFFSET, true, "PcDesc::_pc_offset")                                                    \
    X(POINT_SCOPE, true, "PcDesc::_scope_decode_offset")                                           \
    X(ARCHIVE_START, false, "MetaspaceObj::_shared_metaspace_base")                                \
    X(ARCHIVE_END, false, "MetaspaceObj::_shared_metaspace_top")                                   \
    X(METHOD_CONST, true, "Method::_constMethod")                                                  \
    X(SIZEOF_CONST, true, "ConstMethod")                                                           \
    X(CONST_POOL, true, "ConstMethod::_constants")                                                 \
    X(CONST_WORDS, true, "ConstMethod::_constMethod_size")                                         \
    X(CONST_FLAGS, true, "ConstMethod::_flags._flags", "ConstMethod::_flags")                      \
    X(CONST_CODE_SIZE, true, "ConstMethod::_code_size")                                            \
    X(CONST_NAME, true, "ConstMethod::_name_index")                                                \
    X(SIZEOF_POOL, true, "ConstantPool")                                                           \
    X(POOL_CLASS, true, "ConstantPool::_pool_holder")                                              \
    X(POOL_SOURCE, false, "ConstantPool::_source_file_name_index")                                 \
    X(CLASS_SOURCE, false, "InstanceKlass::_source_file_name_index")                               \
    X(CLASS_POOL, true, "InstanceKlass::_constants")                                               \
    X(CLASS_NAME, true, "Klass::_name")                                                            \
    X(SYMBOL_LENGTH, true, "Symbol::_length")                                                      \
    X(SYMBOL_BODY, true, "Symbol::_body")                                                          \
    X(SYMBOL_REFERENCES, true, "Symbol::_refcount", "Symbol::_hash_and_refcount")

enum hotspot_item {
#define X(name, ...) name,
    HOTSPOT_ITEMS(X)
#undef X
    HOTSPOT_ITEM_COUNT
};

/* The `notes` of a runtime_facts. An item that a version lacks is 0. */
struct hotspot_notes {
    uint64_t items[HOTSPOT_ITEM_COUNT];
    uint64_t release;   /* of Java: 8, 9 and so on */
    uint64_t stub_list; /* the address of the head of the VM's list of stubs, or 0 */
};

/* One process, while it is being read. */
struct hotspot {
    const struct hotspot_layout *layout;
    const struct hotspot_notes *notes;
    const uint64_t *items;
    struct memory *memory;
};

struct hotspot_line {
    uint32_t start; /* a bytecode's index */
    uint32_t line;
};

struct hotspot_method {
    struct buffer name; /* with its class and package */
    struct buffer path;
    VECTOR(struct hotspot_line) lines; /* sorted */
    uint32_t first_line;
    /* What its stamp is made of. */
    uint64_t class_name;
    uint64_t const_method;
    uint16_t name_index;
    uint16_t code_size;
};

/* Fills in the items. */
int hotspot_read_tables(const struct exports *exports, struct memory *memory,
                        struct hotspot_notes *notes, struct error *error);
int hotspot_inspect(const struct exports *exports, struct memory *memory,
                    struct runtime_facts *facts, struct error *error);

/* Fills a zeroed `method`, which must be released even after a failure. */
bool hotspot_read_method(const struct hotspot *vm, uint64_t address, struct hotspot_method *method);
void hotspot_method_release(struct hotspot_method *method);
uint32_t hotspot_line_at(const struct hotspot_method *method, uint32_t bytecode);
/* A number in the VM's compressed streams. */
uint32_t hotspot_number(const struct hotspot *vm, struct cursor *stream);

/* Each adds the places of the positions from `start` up to `end` in a frame's blob. */
bool hotspot_describe_compiled(const struct hotspot *vm, const struct runtime_frame *frame,
                               uint32_t start, uint32_t end, struct places *places);
bool hotspot_describe_stub(const struct hotspot *vm, const struct runtime_frame *frame,
                           uint32_t start, uint32_t end, struct places *places);
bool hotspot_describe_code(const struct hotspot *vm, const struct runtime_frame *frame,
                           struct copied_header *code, struct places *places);
uint64_t hotspot_find_stub_list(const struct hotspot *vm);
void hotspot_find_holders(const struct runtime_facts *facts, struct memory *memory,
                          const struct thread_locks *threads);

/* A field of `size` bytes in a copy of a struct, or 0 if it lies outside. */
static inline uint64_t hotspot_field(const void *copy, size_t copy_size, uint64_t offset,
                                     size_t size) {
    struct cursor cursor = cursor_over(copy, copy_size);
    uint64_t value = 0;

    cursor_bytes(&cursor, offset);
    cursor_copy(&cursor, &value, size);
    return value;
}
