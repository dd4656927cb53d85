package com.acme;

import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;

/** Deadlocks, and waits that look like them. Each thread prints its name and its id. */
public class Tangle {
    interface Step {
        void run() throws Exception;
    }

    /** Runs a step while it holds a lock. */
    interface Guard {
        void around(Step step) throws Exception;
    }

    static void start(String name, Step step) {
        new Thread(() -> {
            try {
                System.out.println(
                    name + " " + Files.readSymbolicLink(Paths.get("/proc/thread-self")).getFileName());
                step.run();
            } catch (Exception error) {
                throw new AssertionError(error);
            }
        }, name).start();
    }

    static Guard monitor(Object object) {
        return step -> {
            synchronized (object) {
                step.run();
            }
        };
    }

    /** Its holder has made the monitor itself, by waiting on it. */
    static Guard inflated(Object object) {
        return step -> monitor(object).around(() -> {
            object.wait(1);
            step.run();
        });
    }

    static Guard locked(Lock lock) {
        return step -> {
            lock.lock();
            step.run();
        };
    }

    static Guard timed(Lock lock) {
        return step -> {
            if (lock.tryLock(1, TimeUnit.HOURS))
                step.run();
        };
    }

    /** Thread n holds lock n, and then asks for the next. */
    static void ring(String name, Guard... guards) {
        CountDownLatch held = new CountDownLatch(guards.length);

        for (int i = 0; i < guards.length; i++) {
            Guard own = guards[i], next = guards[(i + 1) % guards.length];

            start(name + i, () -> own.around(() -> {
                held.countDown();
                held.await();
                next.around(() -> {});
            }));
        }
    }

    /** One thread holds both locks and does something else, and one waits for each. */
    static void hog(String name, Guard first, Guard second, Step activity) {
        start(name, () -> first.around(() -> second.around(() -> {
            start(name + 0, () -> first.around(() -> {}));
            start(name + 1, () -> second.around(() -> {}));
            activity.run();
        })));
    }

    /** The notified thread needs its monitor back, from one that wants its other monitor. */
    static void notified() {
        Object outer = new Object(), inner = new Object();

        start("notified0", () -> monitor(outer).around(() -> monitor(inner).around(() -> {
            start("notified1", () -> monitor(inner).around(() -> {
                inner.notify();
                monitor(outer).around(() -> {});
            }));
            inner.wait();
        })));
    }

    /** A thread that awaits a condition is not waiting for whoever has its lock. */
    static void awaiting() {
        Lock lock = new ReentrantLock();
        Condition condition = lock.newCondition();
        Guard outer = monitor(new Object());

        start("awaiting", () -> outer.around(() -> locked(lock).around(() -> {
            start("awaiting0", () -> locked(lock).around(() -> outer.around(() -> {})));
            condition.await();
        })));
    }

    public static void main(String[] arguments) throws Exception {
        ReentrantReadWriteLock table = new ReentrantReadWriteLock();

        ring("monitors", monitor(new Object()), monitor(new Object()));
        ring("inflated", inflated(new Object()), inflated(new Object()));
        ring("locks", locked(new ReentrantLock()), locked(new ReentrantLock(true)),
             locked(new ReentrantReadWriteLock().writeLock()));
        ring("mixed", monitor(new Object()), locked(new ReentrantLock()));
        ring("timed", timed(new ReentrantLock()), monitor(new Object()));
        hog("sleeping", monitor(new Object()), locked(new ReentrantLock()),
            () -> Thread.sleep(Long.MAX_VALUE));
        hog("computing", monitor(new Object()), locked(new ReentrantLock()), () -> {
            for (;;)
                Thread.yield();
        });
        start("writing", () -> locked(table.writeLock()).around(() -> {
            start("writing0", () -> locked(table.readLock()).around(() -> {}));
            Thread.sleep(Long.MAX_VALUE);
        }));
        notified();
        awaiting();
        for (int i = 0; i < Integer.getInteger("collections", 0); i++) {
            Thread.sleep(20);
            System.gc();
        }
    }
}
