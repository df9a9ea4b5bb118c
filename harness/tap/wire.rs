//! What passes between the tap and conform. Both compile this file, so its form can change freely.
//!
//! The tap knows nothing of ops. It lists each graph, stops where it is told to, and reads and writes tensors. After
//! each [`Event`] it obeys [`Order`]s until it is told to resume.

use std::io::{self, Read, Write};

/// The variable that holds the abstract name of conform's socket.
pub const SOCKET: &str = "CONFORM_TAP_SOCKET";

/// The marks that a node can have in [`Order::Compute`].
pub const BEFORE: u8 = 1;
/// The graph is cut after such a node, so that it and all before it have been computed.
pub const AFTER: u8 = 2;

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
integers!(u8 i32 usize);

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

macro_rules! wired {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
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
        is_weight: bool,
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
    }
}

wired! {
    /// From conform.
    enum Order {
        /// Answered by the bytes at each offset and length.
        0 Read { tensor: usize, ranges: Vec<[usize; 2]> },
        /// Followed by all its bytes.
        1 Write { tensor: usize },
        /// Computes the graph, with a mark for each node.
        2 Compute { marks: Vec<u8> },
        /// After [`Event::Start`] it ends the graph, which is computed as usual unless it has been.
        3 Resume {},
    }
}
