#include "daemon/query/waits/roles.h"

#include "daemon/query/app_frames.h"
#include "daemon/query/name_match.h"

/* clang-format off */
static const char *const kernel_locks[] = {
    "bpf_prog_*", "bpf_trace_run*", "__bpf_trace_*", "__traceiter_*", "perf_trace_*",
    "*trace_contention_*", "*queued_spin_lock*", "queued_read_lock*", "queued_write_lock*",
    "_raw_*lock*", "__raw_*lock*", "do_raw_*lock*", "raw_spin_rq_lock*", "mutex_lock*",
    "_mutex_lock*", "__mutex_lock*", "ww_mutex_lock*", "__ww_mutex_lock*", "rwsem_*",
    "rwbase_*", "down", "down_read*", "down_write*", "down_interruptible", "down_killable",
    "down_timeout", "__down*", "___down_common", "percpu_down_*", "__percpu_down_*",
    "percpu_rwsem_*", "rt_mutex_*", "__rt_mutex_*", "rtlock_*", "rt_spin_lock*", "rt_read_lock",
    "rt_write_lock", "mmap_read_lock*", "mmap_write_lock*",
    /* On the way from a lock's holder to the waiter that it wakes. */
    "try_to_wake_up*", "wake_up_*", "__wake_up*", "*mutex_unlock*", "up", "__up*", "up_read",
    "up_write", "downgrade_write", "percpu_up_*", "rcuwait_wake_up", "mmap_*_unlock*", NULL,
};

static const char *const locks[] = {
    "*pthread_mutex_*lock*", "*pthread_rwlock_*lock*", "__lll_*lock*", "__futex_lock_pi*",
    "mtx_*lock*", "__gthread_*lock*", "std::*mutex::*lock*", "std::*lock_guard<*",
    "std::*unique_lock<*", "std::*scoped_lock<*", "std::*shared_lock<*", "g_mutex_*lock*",
    "absl::*Mutex::*Lock*", "gomp_mutex_*lock*", "GOMP_critical_*", "omp_*set_*lock*",
    "std::*Mutex*::lock*", "std::*Mutex::wake", "std::*RwLock*::read*", "std::*RwLock*::write*",
    "std::*RwLock::wake*", "parking_lot::raw_*", "runtime.lock*", "runtime.unlock*",
    "take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread", "Condition.__enter__",
    "Handler.acquire", "ObjectMonitor::*nter*", "ObjectSynchronizer::enter*",
    "java.util.concurrent.locks.*Lock.lock*", "java.util.concurrent.locks.StampedLock.*",
    "LWLockAcquire*", "LWLockWaitForVar", "LWLockRelease*", "ProcSleep", "WaitOnLock",
    "LockAcquire*", "XactLockTableWait", "LockTuple", "LockRelation*", "LockBuffer", "s_lock",
    "perform_spin_delay", "std::*shared_mutex_base::lock*", "sync_array_wait_event",
    "TTASEventMutex<*", "mutex_enter_inline*", "*rw_lock_[sx]*_lock*", "MDL_wait::timed_wait", NULL,
};

static const char *const own_locks[] = {
    "*[:._][Ll]ock", "*[:._]lock_shared", "*[:._][Ll]ockShared", "*[:.][Rr]eadLock",
    "*[:.][Ww]riteLock", "*_rdlock", "*_wrlock", "*[Ll]ock[:._]acquire*", "*[Ll]ock::acquire*",
    "lock_wait", "lock_wait_suspend_thread", NULL,
};

static const char *const idlers[] = {
    "*pthread_join*", "*pthread_*join_*", "*pthread_barrier_wait*", "thrd_join*", "aio_suspend*",
    "std::*condition_variable*", "std::*thread::join*", "std::__atomic_futex_unsigned*",
    "std::*__atomic_wait*", "std::*__libcpp_atomic_wait*", "g_cond_wait*", "absl::*CondVar::*",
    "gomp_*barrier_wait*", "__kmp_*barrier*", "std::*Condvar*", "std::thread::*park*",
    "std::*Thread::park*", "std::*Parker*", "parking_lot::condvar::*", "rayon_core::sleep::*",
    "tokio::*::park*", "runtime.notesleep*", "runtime.notetsleep*", "runtime.mPark*",
    "runtime.sysmon", "Condition.wait", "Thread._wait_for_tstate_lock", "Thread.join",
    "_queue_SimpleQueue_get*", "Queue.get", "SimpleQueue.get",
    "ObjectMonitor::wait", "*$ConditionObject.await*",
    "java.util.concurrent.*Queue.*", "java.util.concurrent.*.await*",
    "java.util.concurrent.FutureTask.get",
    "java.util.concurrent.CompletableFuture.waitingGet", NULL,
};

static const char *const sleepers[] = {
    "JVM_Sleep*", "JavaThread::sleep*", "java.lang.Thread.sleep*", "pg_sleep", NULL,
};

static const char *const weak_idlers[] = {
    "*pthread_cond_*wait*", "cnd_*wait*", "__gthread_cond_*", "sem_*wait*", "__new_sem_wait*",
    "___sem_*wait*", "do_futex_wait*", "std::__detail::__platform_wait*", "runtime.semasleep*",
    NULL,
};

static const char *const weak_locks[] = {"PGSemaphore*ock", NULL};
static const char *const parkers[] = {"Unsafe_Park*", "Parker::park", NULL};

static const char *const interpreter_locks[] = {
    "PyThread_acquire_lock*", "_PyMutex_Lock*", "_multiprocessing_SemLock_*", "SemLock.__enter__",
    NULL,
};

static const char *const plumbing[] = {
    "syscall", "futex_wa*", "__*", "_IO_*", "_dl_*", "_start", "start_thread", "clone", "clone3",
    "read", "write", "pread*", "pwrite*", "readv", "writev", "recv", "recvfrom", "recvmsg", "send",
    "sendto", "sendmsg", "fsync", "fdatasync", "open", "open64", "close", "poll", "ppoll", "select",
    "epoll_*wait", "accept", "accept4", "connect", "flock", "fcntl*", "*nanosleep", "usleep",
    "sleep", "wait4", "waitpid", "pthread_*", "sem_post*", "std::sys::*futex*", "runtime.futex*",
    "parking_lot_core::*", "absl::*synchronization_internal::*", "AbslInternalPerThreadSem*",
    "WaitEventSetWait*", "WaitLatch*", "SetLatch", "pg_usleep", "os_event[:_]*",
    "uv_cond_*", "uv_mutex_*", "uv_rwlock_*", "uv_sem_*", "g_cond_*", "*PlatformMonitor::*", NULL,
};

static const char *const allocators[] = {
    "malloc", "calloc", "realloc", "reallocarray", "*memalign", "aligned_alloc", "mallocx",
    "rallocx", "operator new*", "memset", "memcpy", "memmove", "strdup", "je_*", "_rjem_*", "tc_*alloc",
    "tcmalloc::*", "mi_*", "_mi_*", "xmalloc", "xcalloc", "xrealloc", "z*alloc", "z*alloc_usable*",
    "g_*alloc*", "g_strdup*", "CRYPTO_*alloc", "palloc*", "repalloc*", "MemoryContextAlloc*",
    "AllocSet*", "ngx_*alloc", "apr_p*alloc", NULL,
};

static const char *const runtime_functions[] = {
    "std::*", "core::*", "alloc::*", "tokio::runtime::*", "tokio::loom::*", "rayon_core::*",
    "mio::*", "runtime.*", "runtime/internal/*", "internal/*", "syscall.*", "sync.*", "os.*", "io.*",
    "bufio.*", "net.*", "time.*", "uv_*", "node::*", "v8::*", NULL,
};

static const char *const plumbing_files[] = {
    "libc.so*", "libc-[0-9]*.so", "libc.musl*", "libpthread*", "ld-linux*", "ld-musl*",
    "libstdc++.so*", "libc++.so*", "libgcc_s.so*", "libgomp*", "libomp*", "?vdso?",
    "libjemalloc*", "libtcmalloc*", "libmimalloc*", NULL,
};

static const char *const runtime_files[] = {
    "*/python[0-9]*[0-9]", "*/libpython*", "*/lib-dynload/*", "*/libjvm.so", "*/libjava.so",
    "*/libjli.so", "*/libnio.so", "*/libnet.so", "*/bin/java", "*/node", "*/libnode.so*",
    "*/libuv.so*", "*/libstd-*.so", NULL,
};

static const char *const system_files[] = {
    "/lib*/lib*.so*", "/usr/lib*/lib*.so*", "/usr/local/lib*/lib*.so*", "*-packages/*.libs/*", NULL,
};

static const char *const idle_files[] = {"_queue.cpython-*", NULL};
static const char *const interpreter_lock_files[] = {"_multiprocessing.cpython-*", NULL};
/* clang-format on */

/* The first list that has a function gives its role. */
static const struct {
    const char *const *names;
    struct role role;
} waiting_functions[] = {
    {idlers, {RANK_PLUMBING, CLAIM_FIRM, REASON_IDLE}},
    {locks, {RANK_PLUMBING, CLAIM_FIRM, REASON_LOCK}},
    {sleepers, {RANK_PLUMBING, CLAIM_FIRM, REASON_SLEEP}},
    {weak_idlers, {RANK_PLUMBING, CLAIM_WEAK, REASON_IDLE}},
    {weak_locks, {RANK_PLUMBING, CLAIM_WEAK, REASON_LOCK}},
    {parkers, {RANK_PLUMBING, CLAIM_BEHAVIOUR, 0}},
    {interpreter_locks, {RANK_PLUMBING, CLAIM_INTERPRETER_LOCK, 0}},
};

/* Without the type that C++ puts first, its parameters, and the bracket before Rust's traits. */
static void bare_name(const char *name, char *bare, size_t size) {
    const char *space = memrchr(name, ' ', strcspn(name, "<("));

    name = space ? space + 1 : name + (*name == '<');
    snprintf(bare, size, "%.*s", (int)strcspn(name, "("), name);
}

static struct role role_of_own(enum role_rank rank, const char *name) {
    return (struct role){rank, name_matches_any(own_locks, name) ? CLAIM_OWN_LOCK : CLAIM_NONE,
                         REASON_LOCK};
}

struct role role_of_symbol(const struct name_symbol *symbol, const char *path) {
    bool is_native = !frame_kinds[symbol->kind].is_language;
    char name[256];

    if (symbol->kernel)
        return (struct role){.rank = name_matches_any(kernel_locks, symbol->name) ? RANK_KERNEL_LOCK
                                                                                  : RANK_KERNEL};
    if (!is_native && !code_is_standard(symbol->kind, symbol->name, path))
        return role_of_own(RANK_PROGRAM, symbol->name);
    bare_name(symbol->name, name, sizeof(name));
    for (size_t i = 0; i < ARRAY_SIZE(waiting_functions); i++)
        if (name_matches_any(waiting_functions[i].names, name))
            return waiting_functions[i].role;
    if (!is_native)
        return (struct role){.rank = RANK_LIBRARY};
    if (name_matches_any(idle_files, symbol->dso))
        return (struct role){RANK_PLUMBING, CLAIM_FIRM, REASON_IDLE};
    if (name_matches_any(interpreter_lock_files, symbol->dso))
        return (struct role){.rank = RANK_PLUMBING, .claim = CLAIM_INTERPRETER_LOCK};
    if (name_matches_any(plumbing, name) || name_matches_any(allocators, name) ||
        name_matches_any(plumbing_files, symbol->dso) || !*path)
        return (struct role){.rank = RANK_PLUMBING};
    if (name_matches_any(runtime_functions, name) || name_matches_any(runtime_files, path))
        return (struct role){.rank = RANK_RUNTIME};
    return role_of_own(name_matches_any(system_files, path) ? RANK_SYSTEM : RANK_PROGRAM, name);
}
