// Two threads wait for two locks: in a deadlock, or because a third holds both.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex, RwLock};
use std::thread::{sleep, spawn, yield_now};
use std::time::Duration;

fn introduce(name: &str) {
    let path = std::fs::read_link("/proc/thread-self").unwrap();
    println!("{} {}", name, path.file_name().unwrap().to_str().unwrap());
}

fn main() {
    let mode = std::env::args().nth(1).unwrap();
    let mutexes = Arc::new([Mutex::new(()), Mutex::new(())]);
    let tables = Arc::new([RwLock::new(()), RwLock::new(())]);
    let held = Arc::new(Barrier::new(2));
    let hogs = mode != "mutex" && mode != "rwlock";
    let _both = hogs.then(|| (mutexes[0].lock(), mutexes[1].lock()));

    let waiters = [0, 1].map(|own| {
        let (mode, mutexes, tables, held) =
            (mode.clone(), mutexes.clone(), tables.clone(), held.clone());
        spawn(move || {
            introduce(&format!("{}{}", mode, own));
            if mode != "rwlock" {
                let _own = mutexes[own].lock();
                held.wait();
                drop(mutexes[1 - own].lock());
                return;
            }
            let _own = tables[own].write();
            held.wait();
            if own == 0 {
                drop(tables[1].read());
            } else {
                drop(tables[0].write());
            }
        })
    });
    match mode.as_str() {
        "sleeping" => sleep(Duration::from_secs(1_000_000)),
        "reading" => {
            let (mut near, _far) = UnixStream::pair().unwrap();
            near.read_exact(&mut [0]).unwrap()
        }
        "computing" => loop {
            yield_now()
        },
        _ => (),
    }
    for waiter in waiters {
        waiter.join().unwrap();
    }
}
