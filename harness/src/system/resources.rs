//! Cores and memory: what there is, what a process uses, and holding it to a share.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

/// Above this size glibc gives each block pages of its own. Workers read it from their environment.
const MMAP_THRESHOLD: &str = "MALLOC_MMAP_THRESHOLD_";
const TUNABLES: &str = "GLIBC_TUNABLES";

static IS_FRUGAL: AtomicBool = AtomicBool::new(false);
/// Whether the binary's allocator may hold some tens of MiB more, to be faster.
pub static FAVOURS_SPEED: AtomicBool = AtomicBool::new(false);

/// Bytes that can be allocated without swapping, within the container's limit if there is one.
pub(crate) fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A control group counts its page cache as used, although that gives way.
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container)
}

/// What a process has used so far. Both are zero if that cannot be told.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Usage {
    /// In all its threads.
    pub processor: Duration,
    pub resident_bytes: u64,
}

pub(crate) fn usage(id: u32) -> Usage {
    let (mut system, id) = (sysinfo::System::new(), sysinfo::Pid::from_u32(id));
    let wanted = sysinfo::ProcessRefreshKind::nothing().with_cpu().with_memory();
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[id]), false, wanted);
    let of = |process: &sysinfo::Process| Usage {
        processor: Duration::from_millis(process.accumulated_cpu_time()),
        resident_bytes: process.memory(),
    };
    system.process(id).map(of).unwrap_or_default()
}

/// Sets the size from which glibc maps blocks apart, and how much freed memory it keeps.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
fn tune_allocator(mapped_from: i32, kept: i32) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these only set parameters, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, mapped_from);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept);
        libc::mallopt(libc::M_TOP_PAD, kept / 4);
    }
}

/// Has one case's memory serve the next. Fresh pages cost more than most of what is then done with them.
pub(crate) fn keep_freed_memory() {
    if std::env::var_os(MMAP_THRESHOLD).is_none() {
        tune_allocator(32 << 20, 256 << 20);
        // Only glibc's first arena keeps what is freed, and a few cores can share one without waiting.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: this only sets a parameter, under the allocator's lock.
        unsafe {
            libc::mallopt(
                libc::M_ARENA_MAX,
                std::thread::available_parallelism().map_or(1, usize::from).div_ceil(4) as i32,
            )
        };
    }
}

/// Undoes that, here and in workers, for a run with little memory.
pub(crate) fn return_freed_memory() {
    IS_FRUGAL.store(true, Ordering::Relaxed);
    tune_allocator(1 << 20, 1 << 20);
}

/// Limits our threads. On Linux it also holds every thread started from now on, a driver's too, to so many cores.
pub(crate) fn use_cores(count: usize) {
    #[cfg(target_os = "linux")]
    if let Ok(allowed) = rustix::thread::sched_getaffinity(None) {
        use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
        // Starting at the core that the scheduler chose spreads several runs over a machine.
        let (mut chosen, here) = (CpuSet::new(), sched_getcpu());
        let usable =
            (0..CpuSet::MAX_CPU).map(|step| (here + step) % CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        usable.take(count).for_each(|core| chosen.set(core));
        _ = sched_setaffinity(None, &chosen);
    }
    let count = count.min(std::thread::available_parallelism().map_or(1, usize::from));
    // It fails only if the pool has been used, and nothing has been computed yet.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(count).build_global();
}

/// Idle OpenMP threads would spin on the cores that the reference needs.
pub(crate) fn rest_idle_threads(command: &mut Command) {
    if std::env::var_os("OMP_WAIT_POLICY").is_none() {
        command.env("OMP_WAIT_POLICY", "passive");
    }
}

/// Gives a worker this process's share of cores and its way with memory.
pub(crate) fn pass_on_limits(command: &mut Command) {
    command.env("RAYON_NUM_THREADS", rayon::current_num_threads().to_string());
    rest_idle_threads(command);
    if IS_FRUGAL.load(Ordering::Relaxed) {
        command.env(MMAP_THRESHOLD, "1048576");
    } else if std::env::var_os(TUNABLES).is_none() {
        // Huge pages for what a library allocates, as for our own blocks.
        command.env(TUNABLES, "glibc.malloc.hugetlb=1");
    }
}

/// Does some work without huge pages, one of which each row of a view that is mostly gaps would take.
pub(crate) fn with_small_pages<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_os = "linux")]
    let were_off = rustix::thread::transparent_huge_pages_are_disabled().unwrap_or(true);
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let done = work();
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(were_off);
    done
}

/// Lets the threads that keep a device busy go before this one, which only works ahead.
pub(crate) fn give_way() {
    // On Linux the number is the calling thread's own.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}
