//! The program and all that it has started, of which nothing is left behind.

use std::{
    fs, io,
    path::Path,
    process::{Child, ExitStatus},
};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper, waitpid,
};

use crate::watch::{program::Tap, wire};

/// The processes that have this tap: the program and all that it has started, in whatever group.
fn members(tap: &Tap) -> Vec<Pid> {
    let mark = format!("{}={}", wire::SOCKET, tap.name);
    let member = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes()).then_some(pid)
    };
    // The numbers in another namespace's /proc are not ours to signal.
    let is_own = fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()));
    fs::read_dir("/proc").into_iter().filter(|_| is_own).flatten().flatten().filter_map(member).collect()
}

/// The mebibytes that they have read or stored, as in loading or downloading a model.
pub(super) fn moved(tap: &Tap) -> u64 {
    let of = |pid: &Pid| {
        let counts = fs::read_to_string(format!("/proc/{}/io", pid.as_raw_pid())).ok()?;
        let wanted = counts.lines().filter(|line| ["rchar", "read_bytes"].iter().any(|name| line.starts_with(name)));
        Some(wanted.filter_map(|line| line.split_once(": ")?.1.parse::<u64>().ok()).sum::<u64>() >> 20)
    };
    members(tap).iter().filter_map(of).sum()
}

/// A container's first process may never wait for them.
pub(super) fn adopt_orphans() {
    _ = set_child_subreaper(Some(getpid()));
}

/// Ends them all, and gives the program's own status. It must lead its group.
pub(super) fn end(program: &mut Child, tap: &Tap) -> io::Result<ExitStatus> {
    let (leader, mut others) = (Pid::from_child(program), members(tap));
    _ = kill_process_group(leader, Signal::KILL);
    others.extend(members(tap));
    others.retain(|pid| *pid != leader && kill_process(*pid, Signal::KILL).is_ok());
    let status = program.wait();
    // Each becomes our child only when its parent has gone.
    while let Some(at) = others.iter().position(|pid| waitpid(Some(*pid), WaitOptions::empty()).is_ok()) {
        others.remove(at);
    }
    status
}
