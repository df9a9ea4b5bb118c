//! JSON with a line for each result, finding and target: small, and fit for `grep` and `diff`.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

/// What lies deeper than this stays on its line.
const LEVELS: usize = 2;

#[derive(Default)]
struct Lined {
    depth: usize,
    has_value: bool,
}

impl Lined {
    fn open<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        (self.depth, self.has_value) = (self.depth + 1, false);
        writer.write_all(bracket)
    }

    fn item<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.has_value = true;
        writer.write_all(if is_first { b"" } else { b"," })?;
        if self.depth <= LEVELS { write!(writer, "\n{:1$}", "", 2 * self.depth) } else { Ok(()) }
    }

    fn close<W: ?Sized + Write>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        if std::mem::replace(&mut self.has_value, true) && self.depth < LEVELS {
            write!(writer, "\n{:1$}", "", 2 * self.depth)?;
        }
        writer.write_all(bracket)
    }
}

impl Formatter for Lined {
    fn begin_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.item(writer, first)
    }

    fn end_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.item(writer, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(if self.depth <= LEVELS { b": " } else { b":" })
    }

    fn end_object<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }
}

/// A value as conform writes it.
///
/// # Panics
/// If JSON cannot hold it, as with a map whose keys are no strings.
pub fn to_json(value: &impl Serialize) -> String {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), Lined::default());
    value.serialize(&mut serializer).expect("JSON can hold the value");
    String::from_utf8(serializer.into_inner()).expect("JSON is UTF-8") + "\n"
}
