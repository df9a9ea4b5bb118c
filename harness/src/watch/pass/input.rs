//! The program's standard input: passed on and kept in the first run, and given again in the others.

use std::{
    io::{self, Read, Write},
    process::ChildStdin,
    sync::{Arc, Mutex},
    thread,
};

/// No more is kept.
const MAX_BYTES: usize = 64 << 20;

/// The threads here are not waited for, since a terminal may never say anything.
pub(super) fn pass_on(mut program: ChildStdin) -> Arc<Mutex<Vec<u8>>> {
    #[cfg(unix)]
    // SAFETY: ignoring a signal needs no handler. In a shell's background, reading then fails and does not stop us.
    unsafe {
        libc::signal(libc::SIGTTIN, libc::SIG_IGN)
    };
    let kept = Arc::new(Mutex::new(Vec::new()));
    let own = Arc::clone(&kept);
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = io::stdin().read(&mut buffer) {
            let mut kept = own.lock().expect("no holder panics");
            if kept.len() < MAX_BYTES {
                kept.extend(&buffer[..len]);
            }
            drop(kept);
            if program.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
    });
    kept
}

pub(super) fn repeat(mut program: ChildStdin, bytes: Vec<u8>) {
    thread::spawn(move || program.write_all(&bytes));
}
