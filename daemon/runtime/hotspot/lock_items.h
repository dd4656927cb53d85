#pragma once

/* The part of HOTSPOT_ITEMS that only the search for a lock's holder needs. */
#define HOTSPOT_LOCK_ITEMS(X)                                                                      \
    X(FIRST_THREAD, false, "Threads::_thread_list")                                                \
    X(THREAD_NEXT, false, "JavaThread::_next")                                                     \
    X(THREAD_LIST, false, "ThreadsSMRSupport::_java_thread_list")                                  \
    X(LIST_LENGTH, false, "ThreadsList::_length")                                                  \
    X(LIST_THREADS, false, "ThreadsList::_threads")                                                \
    X(THREAD_NATIVE, false, "JavaThread::_osthread", "Thread::_osthread")                          \
    X(NATIVE_TID, false, "OSThread::_thread_id")                                                   \
    X(THREAD_OBJECT, false, "JavaThread::_threadObj")                                              \
    X(THREAD_OWNER_ID, false, "JavaThread::_monitor_owner_id")                                     \
    X(THREAD_WAITED, false, "JavaThread::_current_waiting_monitor",                                \
      "Thread::_current_waiting_monitor")                                                          \
    X(THREAD_LOCKED, false, "JavaThread::_lock_stack")                                             \
    X(LOCKED_TOP, false, "LockStack::_top")                                                        \
    X(LOCKED_BASE, false, "LockStack::_base[0]")                                                   \
    X(MONITOR_OWNER, false, "ObjectMonitor::_owner")                                               \
    X(MONITOR_OBJECT, false, "ObjectMonitor::_object")                                             \
    X(MONITOR_STACK_LOCKER, false, "ObjectMonitor::_stack_locker")                                 \
    X(FLAGS, false, "JVMFlag::flags", "Flag::flags")                                               \
    X(FLAG_COUNT, false, "JVMFlag::numFlags", "Flag::numFlags")                                    \
    X(SIZEOF_FLAG, false, "JVMFlag", "Flag")                                                       \
    X(FLAG_NAME, false, "JVMFlag::_name", "Flag::_name")                                           \
    X(FLAG_VALUE, false, "JVMFlag::_addr", "Flag::_addr")                                          \
    X(OBJECTS_BASE, false, "CompressedOops::_base", "CompressedOops::_narrow_oop._base",           \
      "Universe::_narrow_oop._base")                                                               \
    X(OBJECTS_SHIFT, false, "CompressedOops::_shift", "CompressedOops::_narrow_oop._shift",        \
      "Universe::_narrow_oop._shift")                                                              \
    X(CLASSES_BASE, false, "CompressedKlassPointers::_base",                                       \
      "CompressedKlassPointers::_narrow_klass._base", "Universe::_narrow_klass._base")             \
    X(CLASSES_SHIFT, false, "CompressedKlassPointers::_shift",                                     \
      "CompressedKlassPointers::_narrow_klass._shift", "Universe::_narrow_klass._shift")           \
    X(CLASS_SUPER, false, "Klass::_super")                                                         \
    X(CLASS_FIELD_STREAM, false, "InstanceKlass::_fieldinfo_stream")                               \
    X(CLASS_FIELDS, false, "InstanceKlass::_fields")                                               \
    X(CLASS_FIELD_COUNT, false, "InstanceKlass::_java_fields_count")
