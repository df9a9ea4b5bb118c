//! The worker's side of the protocol.

use std::{io, path::Path, sync::mpsc, thread};

use conform_backends::execute;
use conform_ops::Problem;

use super::protocol::{Frame, Request};
use crate::{
    exit::{Error, Exit},
    system,
};

pub(crate) fn serve() -> Result<Exit, Error> {
    let error = |error| Error::CannotTest(format!("the worker lost its pipes: {error}"));
    answer_requests().map(|()| Exit::Clean).map_err(error)
}

fn answer_requests() -> io::Result<()> {
    let mut replies = system::take_stdout()?;
    let (sender, frames) = mpsc::channel();
    // Reading on a thread of its own ends the worker when the harness goes, even while a kernel hangs.
    thread::spawn(move || {
        while Frame::read(&mut io::stdin().lock()).is_ok_and(|frame| sender.send(frame).is_ok()) {}
        system::exit_now()
    });
    match frames.recv().map_err(io::Error::other)?.decode()? {
        Request::Discover { family, lib } => {
            Frame::of(&family.discover(lib.as_ref().map(Path::new))).write(&mut replies)
        }
        Request::Open(target) => {
            let opened = target.open();
            Frame::of(&opened.as_ref().map(drop)).write(&mut replies)?;
            let Ok(mut backend) = opened else { return Ok(()) };
            frames.into_iter().try_for_each(|frame| {
                let problem: Problem = frame.decode()?;
                Frame::of(&execute(backend.as_mut(), &problem)).write(&mut replies)
            })
        }
    }
}
