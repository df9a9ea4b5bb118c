//! The program and all that it has started.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, ChildStdin, Command, ExitStatus},
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, kill_process_group, waitid, waitpid,
};

use super::{Tap, own};
use crate::watch::host::{Standing, Unwatchable, Urge};

pub(in crate::watch) struct Family<'a> {
    /// It is waited for only at the end, so that its number stays its own, and that of its group.
    program: Child,
    tap: &'a Tap,
    is_group: bool,
}

impl Family<'_> {
    pub fn start(mut command: Command, tap: &Tap, standing: Standing) -> Result<Family<'_>, Unwatchable> {
        let is_group = standing != Standing::Foreground;
        if is_group {
            command.process_group(0);
            own::adopt_orphans();
        }
        let program = command.spawn().map_err(|error| Unwatchable::start(command.get_program(), error))?;
        Ok(Family { program, tap, is_group })
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.program.stdin.take()
    }

    pub fn urge(&self, urge: Urge) {
        let signal = match urge {
            Urge::Interrupt => Signal::INT,
            Urge::Terminate => Signal::TERM,
            Urge::Kill => Signal::KILL,
        };
        let id = Pid::from_child(&self.program);
        _ = if self.is_group { kill_process_group(id, signal) } else { kill_process(id, signal) };
    }

    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(Pid::from_child(&self.program)), options), Ok(None))
    }

    /// The mebibytes that they have read or stored, as in loading or downloading a model.
    pub fn moved(&self) -> u64 {
        own::moved(self.tap)
    }

    /// Gives the program's own status. Of a group nothing is left behind.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        if !self.is_group {
            return self.program.wait();
        }
        let (leader, mut others) = (Pid::from_child(&self.program), own::members(self.tap));
        self.urge(Urge::Kill);
        others.extend(own::members(self.tap));
        others.retain(|pid| *pid != leader && kill_process(*pid, Signal::KILL).is_ok());
        let status = self.program.wait();
        // Each becomes our child only when its parent has gone.
        while let Some(at) = others.iter().position(|pid| waitpid(Some(*pid), WaitOptions::empty()).is_ok()) {
            others.remove(at);
        }
        status
    }
}
