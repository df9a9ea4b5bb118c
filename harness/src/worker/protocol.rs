//! What passes through a worker's pipes: frames of a length and a postcard message.
//!
//! The first is a [`Request`], which says what the rest are.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    sync::Arc,
};

use conform_backends::{Family, Target};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Answered by a `Result<Discovery, String>`.
    Discover { family: Family, lib: Option<OsString> },
    /// Answered by a `Result<(), String>`.
    Open(Box<Target>, Duty),
}

/// What a worker does with each frame once its target is open.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Duty {
    /// Answers a `Problem` with a `Result<Answer, Refusal>`.
    Run,
    /// Answers a `Problem` with `()`, once the library has been told of it.
    Rehearse,
    /// Answers a type's id with an `Option<DType>`, and dies past the last.
    ListTypes,
    /// Answers a `(DType, usize, ByteBuf)` with a `Result<(ByteBuf, ByteBuf), String>`.
    Encode,
}

/// An encoded message, which can be sent to many workers without being copied.
#[derive(Debug, Clone)]
pub(crate) struct Frame(Arc<Vec<u8>>);

impl Frame {
    pub fn of(message: &impl Serialize) -> Frame {
        Frame(Arc::new(postcard::to_stdvec(message).expect("messages hold only what postcard can encode")))
    }

    pub(super) fn decode<T: DeserializeOwned>(self) -> io::Result<T> {
        postcard::from_bytes(&self.0).map_err(io::Error::other)
    }

    pub(super) fn write(&self, pipe: &mut impl Write) -> io::Result<()> {
        pipe.write_all(&(self.0.len() as u64).to_le_bytes())?;
        pipe.write_all(&self.0)
    }

    pub(super) fn read(pipe: &mut impl Read) -> io::Result<Frame> {
        let mut length = [0; 8];
        pipe.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        // A worker whose memory is corrupt may send any length, so the buffer grows only with what arrives.
        let mut bytes = Vec::with_capacity(length.min(1 << 26) as usize);
        if pipe.take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(Frame(Arc::new(bytes)))
    }
}
