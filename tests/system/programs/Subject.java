package com.acme;

import java.io.DataInputStream;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.security.MessageDigest;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.zip.Deflater;

/**
 * Work whose stacks are known. Each argument names a method that gets a thread and runs for ever.
 * Tests find lines by the comments at their ends.
 */
public class Subject {
    static volatile long sink;
    static volatile boolean stop;

    public static void main(String[] arguments) throws Exception {
        for (String name : arguments)
            new Thread(() -> {
                try {
                    Subject.class.getDeclaredMethod(name).invoke(null);
                } catch (ReflectiveOperationException error) {
                    throw new AssertionError(error);
                }
            }).start();
        System.out.println("started");
    }

    static long mix(long value, long rounds) {
        for (long i = 0; i < rounds; i++) value = value * value + i ^ value >>> 7; // mix
        return value;
    }

    static long heavy(long value) {
        return mix(value, 3000); // heavy
    }

    static long light(long value) {
        return mix(value, 1000); // light
    }

    static long both(long value) {
        return light(heavy(value));
    }

    /** Three quarters of the time are under heavy(). */
    static void shares() {
        for (;;) sink = both(sink);
    }

    interface Step {
        Object take(int depth);
    }

    static final Step[] STEPS = {Subject::first, Subject::second, Subject::third};
    static final Object[] CELLS = new Object[4096];

    static Object first(int depth) {
        return depth == 0 ? new int[3] : next(1, depth);
    }

    static Object second(int depth) {
        return depth == 0 ? new long[2] : next(2, depth);
    }

    static Object third(int depth) {
        return depth == 0 ? new Object() : next(0, depth);
    }

    static Object next(int step, int depth) {
        return STEPS[step].take(depth - 1);
    }

    /** Little but prologues, epilogues, dispatch, allocation and the collector's barriers. */
    static void calls() {
        for (int i = 0;; i++) CELLS[i & 4095] = next(0, 1 + (i & 7));
    }

    static void fail(int depth) {
        if (depth == 0)
            throw new IllegalStateException();
        fail(depth - 1);
    }

    static void exceptions() {
        for (;;) {
            try {
                fail(6);
            } catch (IllegalStateException error) {
                sink++;
            }
        }
    }

    /** The handle is no constant, so each call goes through the VM's linkers. */
    static void handles() throws Throwable {
        MethodHandle handle = MethodHandles.lookup().unreflect(Math.class.getMethod("abs", long.class));

        for (long i = 0;; i++) sink = (long) handle.invokeExact(i);
    }

    static void copy(byte[] from, byte[] to) {
        for (int i = 0; i < 16; i++) System.arraycopy(from, i, to, 0, to.length);
    }

    static void digest(MessageDigest hash, byte[] bytes) {
        sink += hash.digest(bytes)[0];
    }

    static void intrinsics() throws Exception {
        MessageDigest hash = MessageDigest.getInstance("SHA-256");
        byte[] from = new byte[2100], to = new byte[2048];

        for (;;) {
            copy(from, to);
            digest(hash, to);
        }
    }

    static void compress() {
        byte[] input = new byte[1 << 16], output = new byte[1 << 17];

        new Random(1).nextBytes(input);
        for (Deflater deflater = new Deflater();; deflater.reset()) {
            deflater.setInput(input);
            deflater.finish();
            deflater.deflate(output);
        }
    }

    static class Slow {
        static int ready;

        static {
            while (!stop) sink = light(sink);
        }
    }

    /** The VM calls back into Java. */
    static void initialize() {
        sink = Slow.ready;
    }

    static class Base {
        long value() {
            return 1;
        }
    }

    static class Late extends Base {
        @Override
        long value() {
            return 2;
        }
    }

    /** Tests keep this from being inlined. */
    static void linger(long round) throws Exception {
        if (round < 200_000_000)
            return;
        Class.forName("com.acme.Subject$Late").getDeclaredConstructor().newInstance();
        System.out.println("deoptimized");
        while (!stop) sink = light(sink);
    }

    static long assume(Base base, long round) throws Exception {
        long value = base.value();

        linger(round); // assume
        return value + base.value();
    }

    /** The code of assume() is given up while it is on the stack. */
    static void deoptimize() throws Exception {
        Base base = new Base();

        for (long round = 0;; round += assume(base, round)) {}
    }

    static void ofKind0(Runnable task) {
        task.run();
    }

    static void ofKind1(Runnable task) {
        task.run();
    }

    static void ofKind2(Runnable task) {
        task.run();
    }

    /** Runs classes Brief0000, Brief0001 and so on, each under the method for its number modulo 3. */
    static void unload() throws Exception {
        DataInputStream file = new DataInputStream(Subject.class.getResourceAsStream("Brief0000.class"));
        byte[] original = new byte[file.available()];

        file.readFully(original);
        for (int number = 1;; number++) {
            byte[] bytes = new String(original, "ISO-8859-1")
                    .replace("Brief0000", String.format("Brief%04d", number)).getBytes("ISO-8859-1");
            java.lang.reflect.Constructor<?> make = new ClassLoader() {
                Class<?> define() {
                    return defineClass(null, bytes, 0, bytes.length);
                }
            }.define().getDeclaredConstructor();

            make.setAccessible(true);
            if (number % 3 == 0) ofKind0((Runnable) make.newInstance());
            if (number % 3 == 1) ofKind1((Runnable) make.newInstance());
            if (number % 3 == 2) ofKind2((Runnable) make.newInstance());
            make = null;
            System.gc();
            System.out.println("round " + number);
        }
    }

    static final Object MONITOR = new Object();
    static final Lock LOCK = new ReentrantLock();
    static final Lock WRITE_LOCK = new ReentrantReadWriteLock().writeLock();

    static void rest(long milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException error) {
            throw new AssertionError(error);
        }
    }

    static void takeMonitor() {
        synchronized (MONITOR) {
            rest(5);
        }
    }

    static void stuck() {
        while (!new java.io.File("go").exists()) rest(10);
        synchronized (MONITOR) {
            new Thread(Subject::takeMonitor).start();
            rest(3_600_000);
        }
    }

    static void takeLock() {
        LOCK.lock();
        rest(5);
        LOCK.unlock();
    }

    static void takeWriteLock() {
        WRITE_LOCK.lock();
        rest(5);
        WRITE_LOCK.unlock();
    }

    static void contend(Runnable task) {
        for (int i = 0; i < 3; i++)
            new Thread(() -> {
                for (;; rest(1)) task.run();
            }).start();
    }

    static void awaitNotice(Object notice) throws InterruptedException {
        synchronized (notice) {
            notice.wait(3);
        }
    }

    /** Three contended locks, and threads that are only idle. */
    static void locks() throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(1);

        contend(Subject::takeMonitor);
        contend(Subject::takeLock);
        contend(Subject::takeWriteLock);
        for (Object notice = new Object();; awaitNotice(notice)) pool.submit(() -> rest(2)).get();
    }

    static void yielding() {
        for (;; Thread.yield())
            for (int i = 0; i < 100; i++) sink = heavy(sink);
    }

    static void virtual() throws Exception {
        Runnable task = Subject::yielding;

        ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, task)).join();
    }
}

class Brief0000 implements Runnable {
    long value;

    @Override
    public void run() {
        for (long i = 0; i < 6_000_000; i++) value = value * value + i;
    }
}
