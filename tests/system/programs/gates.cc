// Locks that are made of condition variables, beside a pool that waits for work on one.

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#define APART __attribute__((noipa))

struct Gate {
    std::mutex mutex;
    std::condition_variable opened;
    bool shut = false;

    APART void lock() {
        std::unique_lock<std::mutex> guard(mutex);
        opened.wait(guard, [this] { return !shut; });
        shut = true;
    }

    APART void unlock() {
        std::lock_guard<std::mutex> guard(mutex);
        shut = false;
        opened.notify_all();
    }
};

static Gate gate, work;
static pthread_mutex_t row_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t row_freed = PTHREAD_COND_INITIALIZER;
static bool row_is_taken;

APART static void row_lock() {
    pthread_mutex_lock(&row_mutex);
    while (row_is_taken)
        pthread_cond_wait(&row_freed, &row_mutex);
    row_is_taken = true;
    pthread_mutex_unlock(&row_mutex);
}

APART static void row_unlock() {
    pthread_mutex_lock(&row_mutex);
    row_is_taken = false;
    pthread_cond_signal(&row_freed);
    pthread_mutex_unlock(&row_mutex);
}

// Its name ends as a lock's does, but it only sleeps.
APART static void hold_lock() {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    asm volatile("");
}

APART static void use_gate() {
    std::lock_guard<Gate> guard(gate);
    hold_lock();
}

APART static void use_row() {
    row_lock();
    hold_lock();
    row_unlock();
    asm volatile("");
}

APART static void wait_for_work() {
    std::unique_lock<std::mutex> guard(work.mutex);
    work.opened.wait_for(guard, std::chrono::milliseconds(600));
}

int main() {
    std::vector<std::thread> threads;

    for (auto run : {use_gate, use_gate, use_row, use_row, wait_for_work})
        threads.emplace_back(run);
    for (auto &thread : threads)
        thread.join();
}
