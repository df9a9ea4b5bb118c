//! What passes between the tap and conform. Both compile this file, so its form can change freely.
//!
//! The tap knows nothing of ops. It lists each graph, stops where it is told to, and reads and writes tensors. After
//! each [`Event`] it obeys [`Order`]s until it is told to resume.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
};

/// The variable that says where conform listens: a socket's abstract name on Linux, its path on macOS, a pipe on Windows.
pub const SOCKET: &str = "CONFORM_TAP_SOCKET";

/// The variable that is set for `conform diagnose`, to [`QUIET`] or [`WATCHED`]. Only then come the events after `Done`.
pub const MODE: &str = "CONFORM_TAP_MODE";
/// No graph is listed or stopped, and no device is waited for.
pub const QUIET: &str = "quiet";
pub const WATCHED: &str = "watched";
/// The variable that holds a rerun's scratch folder. Files older than [`START`] in it are written only as copies there.
pub const SCRATCH: &str = "CONFORM_TAP_SCRATCH";
pub const START: &str = "start";
/// The variable that holds the path of a file which a rerun cannot open until it has written it.
pub const HIDDEN: &str = "CONFORM_TAP_HIDDEN";

/// How the names of the buffers start that spread each tensor over several devices. Their backend cannot be stopped within
/// a graph, since it then forgets its tensors, and aborts when it is asked for a sum that its devices have only parts of.
pub const DIVIDED: &str = "Meta(";

/// The marks that a node can have in [`Order::Compute`].
pub const BEFORE: u8 = 1;
/// The graph is cut after such a node, so that it and all before it have been computed.
pub const AFTER: u8 = 2;
/// Any mark makes the scheduler wait for each of its splits. This one does nothing else.
pub const WAIT: u8 = 4;

/// A path or a word that was sent as bytes. On Windows those are UTF-8, as ggml's own paths are.
pub fn os_string(bytes: &[u8]) -> OsString {
    #[cfg(unix)]
    return std::os::unix::ffi::OsStringExt::from_vec(bytes.to_vec());
    #[cfg(windows)]
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Something that can be sent. The tap has no crates to do that with.
pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(source: &mut impl Read) -> io::Result<Self>;

    fn send(&self, mut sink: impl Write) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        sink.write_all(&bytes)
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Wire for $integer {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_ne_bytes());
            }

            fn take(source: &mut impl Read) -> io::Result<Self> {
                let mut bytes = [0; size_of::<$integer>()];
                source.read_exact(&mut bytes).map(|()| Self::from_ne_bytes(bytes))
            }
        }
    )*};
}
integers!(u8 i32 u32 u64 usize);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(source: &mut impl Read) -> io::Result<Self> {
        u8::take(source).map(|byte| byte != 0)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(source: &mut impl Read) -> io::Result<Self> {
        (0..usize::take(source)?).map(|_| T::take(source)).collect()
    }
}

impl<T: Wire + Copy + Default, const N: usize> Wire for [T; N] {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|item| item.put(out));
    }

    fn take(source: &mut impl Read) -> io::Result<Self> {
        let mut items = [T::default(); N];
        items.iter_mut().try_for_each(|item| T::take(source).map(|taken| *item = taken)).map(|()| items)
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        out.extend(self.as_bytes());
    }

    fn take(source: &mut impl Read) -> io::Result<Self> {
        Vec::take(source).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Bytes that are sent in one piece.
#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Wire for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.len().put(out);
        out.extend(&self.0);
    }

    fn take(source: &mut impl Read) -> io::Result<Self> {
        // The length comes from a program whose memory may be damaged, so only what arrives is allocated.
        let (len, mut bytes) = (usize::take(source)?, Vec::new());
        source.take(len as u64).read_to_end(&mut bytes)?;
        if bytes.len() == len { Ok(Bytes(bytes)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

macro_rules! wired {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(source: &mut impl Read) -> io::Result<Self> {
                Ok($name { $($field: Wire::take(source)?,)* })
            }
        }
    };
    ($(#[$doc:meta])* enum $name:ident { $($(#[$variant_doc:meta])* $tag:literal $variant:ident { $($field:ident: $kind:ty),* },)* }) => {
        $(#[$doc])*
        pub enum $name { $($(#[$variant_doc])* $variant { $($field: $kind),* },)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $($name::$variant { $($field),* } => {
                        out.push($tag);
                        $($field.put(out);)*
                    })*
                }
            }

            fn take(source: &mut impl Read) -> io::Result<Self> {
                match u8::take(source)? {
                    $($tag => Ok($name::$variant { $($field: Wire::take(source)?),* }),)*
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
    };
}

wired! {
    /// Other tensors are named by their place in [`Graph::tensors`], and `usize::MAX` is none.
    struct Tensor {
        name: String,
        /// As ggml describes it: `MUL_MAT`, or for a unary op `SILU`.
        op: String,
        /// The build's number for that op.
        op_number: i32,
        dtype: String,
        shape: [usize; 4],
        strides: [usize; 4],
        /// From its first byte to its last.
        span: usize,
        params: [i32; 16],
        flags: i32,
        sources: [usize; 10],
        /// The tensor that owns its bytes, which may be itself.
        owner: usize,
        /// From that one's first byte to its own.
        offset: usize,
        /// Of its first byte, on its device.
        address: usize,
        /// The name of its buffer; empty if it has no memory.
        buffer: String,
        /// What tells that buffer from others of its name.
        buffer_id: usize,
        is_weight: bool,
        /// Whether its memory is the allocator's, which uses it again for other tensors.
        is_scratch: bool,
        /// Whether its backend keeps something of its own with it, such as another layout.
        has_extra: bool,
        /// For a node, the name of the backend that computes it.
        backend: String,
    }
}

wired! {
    /// A graph that is about to be computed.
    struct Graph {
        /// The path of libggml.
        library: Vec<u8>,
        version: String,
        commit: String,
        /// The paths of the GGUF files that the program has opened.
        models: Vec<Vec<u8>>,
        /// The nodes in their order, and then the other tensors.
        tensors: Vec<Tensor>,
        nodes: usize,
        /// Whether those include the inputs that reach their nodes only as copies.
        has_leaves: bool,
        /// The buffers that the program has itself written, cleared or freed since the last listing.
        touched: Vec<usize>,
    }
}

wired! {
    /// What can be told of a graph without waiting for a device. A list is empty if the graph has no such input.
    struct Batch {
        tokens: Vec<i32>,
        positions: Vec<i32>,
        /// Which of the tokens have a row in the output.
        outputs: Vec<i32>,
        /// A hash of its nodes' ops, types, shapes and buffers.
        form: u64,
        /// Whether it has a tensor in a [`DIVIDED`] buffer.
        is_divided: bool,
    }
}

wired! {
    /// A process that computes graphs.
    struct Process {
        /// Its words and then its variables, each ended by a zero.
        arguments: Vec<u8>,
        environment: Vec<u8>,
        /// The paths of the libraries that it has loaded.
        libraries: Vec<String>,
        /// The path of libggml.
        library: Vec<u8>,
        version: String,
    }
}

wired! {
    /// A piece of a tensor, in brief.
    struct Page {
        hash: u64,
        /// The bits of its largest magnitude, if it holds floats. Those of NaN are the largest of all.
        peak: u32,
    }
}

wired! {
    /// From the tap.
    enum Event {
        0 Start { graph: Graph },
        1 Before { node: usize },
        2 After { node: usize },
        /// The end of an [`Order::Compute`].
        3 Done { status: i32 },
        /// A row of a graph's result has reached the program. It waits for an order to choose, replace or resume.
        4 Output { graph: usize, row: usize, rows: usize, is_logits: bool, values: Bytes },
        /// The program has handed over a graph. Neither this event nor any below waits for an order.
        5 Began { batch: Batch },
        /// It has got control back, though a device may still be at work.
        6 Ended { status: i32 },
        7 Introduced { process: Process },
        8 Opened { path: Bytes },
        /// An IP address with its port, or the path of a socket.
        9 Listening { address: String },
        10 Received { connection: u64, bytes: Bytes },
        11 Sent { connection: u64, len: usize },
        /// A sampler has picked this token from a row of logits.
        12 Picked { graph: usize, row: usize, token: i32 },
        /// These bytes of a result reached the program otherwise than they are on their device. The tap has mended them.
        13 Misdelivered { tensor: String, buffer: String, bytes: [usize; 2], span: usize },
    }
}

wired! {
    /// From conform.
    enum Order {
        /// Answered by the bytes at each offset and length.
        0 Read { tensor: usize, ranges: Vec<[usize; 2]> },
        /// Followed by the bytes for each offset and length.
        1 Write { tensor: usize, ranges: Vec<[usize; 2]> },
        /// Computes the graph, with a mark for each node.
        2 Compute { marks: Vec<u8> },
        /// After [`Event::Start`] it ends the graph, which is computed as usual unless it has been.
        3 Resume {},
        /// Answered by a list of [`Page`]. `float_len` is 4 for f32, 2 for f16, and else 0.
        4 Digest { tensor: usize, range: [usize; 2], page_len: usize, float_len: usize },
        /// Until the next [`Event::After`] is over, reading this tensor gives the bytes that it has now.
        5 Keep { tensor: usize },
        /// Computes a node once more, by itself. Answered by the status.
        6 Repeat { node: usize },
        /// Gives a node another op. With 0 it is not computed.
        7 Retype { node: usize, op: i32 },
        /// Makes this token the only likely one in a row of logits.
        8 Choose { token: usize },
        /// In its place: gives the row these values.
        9 Replace { values: Bytes },
    }
}
