package com.acme;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.ReentrantLock;

/** Threads fight over a monitor, a ReentrantLock and a Semaphore, beside an idle pool. */
public class Pool {
    static final Object MONITOR = new Object();
    static final ReentrantLock LOCK = new ReentrantLock(true);
    static final Semaphore PERMITS = new Semaphore(1, true);

    static void pause(long milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException e) {
            throw new IllegalStateException(e);
        }
    }

    static void useMonitor() {
        synchronized (MONITOR) {
            pause(20);
        }
    }

    static void useLock() {
        LOCK.lock();
        pause(20);
        LOCK.unlock();
    }

    static void usePermit() {
        PERMITS.acquireUninterruptibly();
        pause(20);
        PERMITS.release();
    }

    static void repeat(String name, Runnable action) {
        new Thread(() -> {
            for (;; pause(1))
                action.run();
        }, name).start();
    }

    public static void main(String[] arguments) {
        ExecutorService pool = Executors.newFixedThreadPool(3, task -> new Thread(task, "pooled"));

        for (int i = 0; i < 3; i++) {
            repeat("monitored", Pool::useMonitor);
            repeat("locking", Pool::useLock);
            repeat("permitted", Pool::usePermit);
        }
        for (System.out.println("ready");; pause(30))
            pool.submit(() -> {});
    }
}
