//! The program and all that it has started: one job, which ends with conform however that ends.

use std::{
    cell::RefCell,
    io,
    os::windows::{
        io::{AsHandle, AsRawHandle, HandleOrNull, OwnedHandle},
        process::CommandExt,
    },
    process::{Child, ChildStdin, Command, ExitStatus},
    ptr::{null, null_mut},
    thread,
    time::{Duration, Instant},
};

use windows_sys::Win32::{
    Foundation::HANDLE,
    System::{
        JobObjects::{
            AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_AND_IO_ACCOUNTING_INFORMATION as Account,
            JOBOBJECT_EXTENDED_LIMIT_INFORMATION as Limits, JobObjectBasicAndIoAccountingInformation,
            JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
        },
        Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED},
    },
};

use super::{Tap, check, inject};
use crate::watch::host::{Standing, Unwatchable, Urge};

/// A driver may hold a process that has been ended for a while, and with it the card's memory and the server's port.
const PATIENCE: Duration = Duration::from_secs(10);
const PAGE_BYTES: u64 = 4096;

// A `Child` does not give its first thread away, which `ResumeThread` would need.
#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtResumeProcess(process: HANDLE) -> i32;
}

pub(in crate::watch) struct Family<'a> {
    program: RefCell<Child>,
    job: OwnedHandle,
    /// Its file must outlive the processes that have it loaded.
    tap: &'a Tap,
}

/// In it a crash ends a process at once, with no window that asks what to do.
fn new_job() -> io::Result<OwnedHandle> {
    let mut limits = Limits::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    // SAFETY: the new handle has no other owner, and the size is that of the limits.
    unsafe {
        let job = OwnedHandle::try_from(HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())));
        let (job, size) = (job.map_err(|_| io::Error::last_os_error())?, size_of::<Limits>() as u32);
        check(SetInformationJobObject(
            job.as_raw_handle(),
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size,
        ))?;
        Ok(job)
    }
}

impl Family<'_> {
    pub fn start(mut command: Command, tap: &Tap, standing: Standing) -> Result<Family<'_>, Unwatchable> {
        let group = if standing == Standing::Apart { CREATE_NEW_PROCESS_GROUP } else { 0 };
        let started = new_job().and_then(|job| Ok((job, command.creation_flags(CREATE_SUSPENDED | group).spawn()?)));
        let (job, program) = started.map_err(|error| Unwatchable::start(command.get_program(), error))?;
        let mut family = Family { program: RefCell::new(program), job, tap };
        if let Err(error) = family.enter() {
            _ = family.end();
            let reason = format!("{error}; a virus scanner or a policy against injected code can be the cause");
            return Err(Unwatchable::Refused(command.get_program().to_string_lossy().into_owned(), reason));
        }
        Ok(family)
    }

    /// Puts the suspended program into the job and the tap into the program, and lets it run.
    fn enter(&self) -> io::Result<()> {
        let program = self.program.borrow();
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(self.job.as_raw_handle(), program.as_raw_handle()) })?;
        inject::load(program.as_handle(), &self.tap.library)?;
        // SAFETY: the same.
        unsafe { NtResumeProcess(program.as_raw_handle()) };
        Ok(())
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.program.get_mut().stdin.take()
    }

    /// The console gives Ctrl-C to the program itself, and there is no other way to ask.
    pub fn urge(&self, urge: Urge) {
        if urge == Urge::Kill {
            // SAFETY: the handle is open.
            unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
        }
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.program.borrow_mut().try_wait(), Ok(None))
    }

    fn account(&self) -> Account {
        let (mut account, kind) = (Account::default(), JobObjectBasicAndIoAccountingInformation);
        let size = size_of::<Account>() as u32;
        // SAFETY: the handle is open, and the size is that of the account.
        unsafe {
            QueryInformationJobObject(self.job.as_raw_handle(), kind, (&raw mut account).cast(), size, null_mut())
        };
        account
    }

    /// The mebibytes that they have read or stored, as in loading or downloading a model. A mapped one comes by page faults.
    pub fn moved(&self) -> u64 {
        let Account { BasicInfo: basic, IoInfo: io } = self.account();
        (io.ReadTransferCount + io.WriteTransferCount + PAGE_BYTES * u64::from(basic.TotalPageFaultCount)) >> 20
    }

    /// Gives the program's own status, and leaves nothing behind.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        self.urge(Urge::Kill);
        let (program, start) = (self.program.get_mut(), Instant::now());
        _ = program.kill();
        let status = program.wait();
        while self.account().BasicInfo.ActiveProcesses > 0 && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(5));
        }
        status
    }
}
