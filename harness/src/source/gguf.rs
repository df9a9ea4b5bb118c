//! Reads the header of a GGUF file: its plain keys, and where each tensor lies.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use conform_ops::DType;

/// The largest vocabularies take about 20 MiB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_TENSORS: u64 = 1 << 18;
const MAX_KEYS: u64 = 1 << 16;
const MAX_PARTS: usize = 1000;
/// Longer texts and lists, such as templates and vocabularies, are passed over.
const KEPT_LEN: u64 = 1024;

/// The types by ggml's numbers.
const TYPES: &str = "f32 f16 q4_0 q4_1 - - q5_0 q5_1 q8_0 - q2_K q3_K q4_K q5_K q6_K - iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl iq3_s \
                     iq2_s iq4_xs - - - - - iq1_m bf16 - - - tq1_0 tq2_0 - - - mxfp4 nvfp4 q1_0 q2_0";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("it is not a GGUF file")]
    NotGguf,
    #[error("it is big-endian, which conform does not read")]
    BigEndian,
    #[error("it has GGUF version {0}, and conform reads 2 and 3")]
    Version(u64),
    #[error("its header is larger than the limit of {} MiB", MAX_HEADER_BYTES >> 20)]
    TooLarge,
    #[error("it claims {tensors} tensors and {keys} keys, and the limits are {MAX_TENSORS} and {MAX_KEYS}")]
    Counts { tensors: u64, keys: u64 },
    #[error("its parts have more than the limit of {MAX_TENSORS} tensors")]
    Parts,
    #[error("it is truncated: it ends within its header, after {0} bytes")]
    CutInHeader(u64),
    #[error("it is truncated: it has {len} bytes, and its tensors need {end}")]
    CutInTensors { len: u64, end: u64, first: String },
    #[error("it is damaged: a tensor has {0} dimensions")]
    Rank(u64),
    #[error("it is damaged: a tensor has the shape {0:?}")]
    Shape([u64; 4]),
    #[error("it is damaged: a value is of the unknown kind {0}")]
    Kind(u64),
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", .path.display())]
pub(crate) struct BadFile {
    path: PathBuf,
    pub cause: Unreadable,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    /// Of a list with a number for each layer, the largest.
    Number(f64),
    Text(String),
    /// The length of any other list.
    Count(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tensor {
    pub name: String,
    pub type_id: u32,
    pub shape: [u64; 4],
    /// From the start of the file.
    pub offset: u64,
}

impl Tensor {
    /// `None` for a type that only a fork has.
    pub fn dtype(&self) -> Option<DType> {
        TYPES.split_whitespace().nth(self.type_id as usize).and_then(|name| name.parse().ok())
    }

    pub fn bytes(&self) -> Option<u64> {
        let dtype = self.dtype()?;
        Some((self.shape.iter().product::<u64>() / dtype.block_len() as u64).saturating_mul(dtype.block_bytes() as u64))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Header {
    pub keys: BTreeMap<String, Value>,
    pub tensors: Vec<Tensor>,
}

struct Reader<R> {
    source: BufReader<R>,
    position: u64,
    len: u64,
}

impl<R: Read + Seek> Reader<R> {
    /// Checks that so many more bytes can be in the header.
    fn advance(&mut self, count: u64) -> Result<(), Unreadable> {
        self.position = self.position.saturating_add(count);
        match self.position {
            end if end > MAX_HEADER_BYTES => Err(Unreadable::TooLarge),
            end if end > self.len => Err(Unreadable::CutInHeader(self.len)),
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Unreadable> {
        self.advance(bytes.len() as u64)?;
        self.source.read_exact(bytes).map_err(Unreadable::File)
    }

    fn skip(&mut self, count: u64) -> Result<(), Unreadable> {
        self.advance(count)?;
        self.source.seek_relative(count as i64).map_err(Unreadable::File)
    }

    fn unsigned(&mut self, size: usize) -> Result<u64, Unreadable> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..size]).map(|()| u64::from_le_bytes(bytes))
    }

    fn text(&mut self) -> Result<String, Unreadable> {
        let len = self.unsigned(8)?;
        let mut bytes = vec![0; len.min(KEPT_LEN) as usize];
        self.fill(&mut bytes)?;
        self.skip(len - bytes.len() as u64).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn number(&mut self, kind: u64) -> Result<f64, Unreadable> {
        let size = number_size(kind)?;
        let (bits, unused) = (self.unsigned(size)?, 64 - 8 * size as u32);
        Ok(match kind {
            6 => f32::from_bits(bits as u32).into(),
            12 => f64::from_bits(bits),
            1 | 3 | 5 | 11 => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        })
    }

    fn value(&mut self) -> Result<Value, Unreadable> {
        const TEXT: u64 = 8;
        const LIST: u64 = 9;
        match self.unsigned(4)? {
            TEXT => self.text().map(Value::Text),
            LIST => match (self.unsigned(4)?, self.unsigned(8)?) {
                (TEXT, count) if count > MAX_HEADER_BYTES / 8 => {
                    self.advance(count.saturating_mul(8)).map(|()| Value::Count(0))
                }
                (TEXT, count) => (0..count)
                    .try_for_each(|_| self.unsigned(8).and_then(|len| self.skip(len)))
                    .map(|()| Value::Count(count)),
                (kind, count @ 1..=KEPT_LEN) => {
                    (0..count).try_fold(f64::MIN, |most, _| Ok(most.max(self.number(kind)?))).map(Value::Number)
                }
                (kind, count) => {
                    self.skip(count.saturating_mul(number_size(kind)? as u64)).map(|()| Value::Count(count))
                }
            },
            kind => self.number(kind).map(Value::Number),
        }
    }

    fn tensor(&mut self) -> Result<Tensor, Unreadable> {
        let (name, rank, mut shape) = (self.text()?, self.unsigned(4)?, [1; 4]);
        for size in shape.get_mut(..rank as usize).ok_or(Unreadable::Rank(rank))? {
            *size = self.unsigned(8)?;
        }
        match shape.iter().try_fold(1u64, |count, size| count.checked_mul((*size).max(1))) {
            Some(count) if count < 1 << 48 => {
                Ok(Tensor { name, shape, type_id: self.unsigned(4)? as u32, offset: self.unsigned(8)? })
            }
            _ => Err(Unreadable::Shape(shape)),
        }
    }
}

fn number_size(kind: u64) -> Result<usize, Unreadable> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(Unreadable::Kind(kind)),
    }
}

impl Header {
    /// `len` is that of the whole file. It may end with its header, but not within its tensors.
    pub fn read(source: impl Read + Seek, len: u64) -> Result<Header, Unreadable> {
        let mut reader = Reader { source: BufReader::with_capacity(1 << 16, source), position: 0, len };
        if len < 4 || reader.unsigned(4)? != u64::from(u32::from_le_bytes(*b"GGUF")) {
            return Err(Unreadable::NotGguf);
        }
        match reader.unsigned(4)? {
            2 | 3 => {}
            version if version.trailing_zeros() >= 24 => {
                return Err(Unreadable::BigEndian);
            }
            version => return Err(Unreadable::Version(version)),
        }
        let (tensors, keys) = (reader.unsigned(8)?, reader.unsigned(8)?);
        if tensors > MAX_TENSORS || keys > MAX_KEYS {
            return Err(Unreadable::Counts { tensors, keys });
        }
        let keys: BTreeMap<_, _> =
            (0..keys).map(|_| Ok((reader.text()?, reader.value()?))).collect::<Result<_, Unreadable>>()?;
        let mut tensors: Vec<Tensor> = (0..tensors).map(|_| reader.tensor()).collect::<Result<_, _>>()?;

        let alignment = if let Some(&Value::Number(bytes)) = keys.get("general.alignment") { bytes as u32 } else { 32 };
        let start = reader.position.next_multiple_of(alignment.max(1).into());
        tensors.iter_mut().for_each(|tensor| tensor.offset = tensor.offset.saturating_add(start));
        let end_of = |tensor: &Tensor| tensor.offset.saturating_add(tensor.bytes().unwrap_or(0));
        let end = tensors.iter().map(end_of).max().unwrap_or(0);
        match tensors.iter().filter(|tensor| start < len && len < end_of(tensor)).min_by_key(|tensor| tensor.offset) {
            Some(first) => Err(Unreadable::CutInTensors { len, end, first: first.name.clone() }),
            None => Ok(Header { keys, tensors }),
        }
    }

    /// One file.
    pub fn open(path: &Path) -> Result<(File, Header), BadFile> {
        let open = || {
            // Opening a pipe would wait for a writer.
            let len =
                Some(path.metadata()?).filter(|file| file.is_file()).ok_or(io::Error::other("it is not a file"))?.len();
            let file = File::open(path)?;
            Header::read(&file, len).map(|header| (file, header))
        };
        open().map_err(|cause| BadFile { path: path.to_owned(), cause })
    }

    /// A whole model, from its only file or from any part of a split one.
    pub fn of_model(path: &Path) -> Result<Header, BadFile> {
        let mut whole = Header::default();
        for part in parts(path) {
            let (_, header) = Header::open(&part)?;
            whole.tensors.extend(header.tensors);
            whole.keys = header.keys.into_iter().chain(whole.keys).collect();
            if whole.tensors.len() as u64 > MAX_TENSORS {
                return Err(BadFile { path: path.to_owned(), cause: Unreadable::Parts });
            }
        }
        Ok(whole)
    }
}

/// The files of `NAME-00002-of-00003.gguf`, in order; any other is alone.
fn parts(path: &Path) -> Vec<PathBuf> {
    let split = || {
        let (rest, count) = path.file_name()?.to_str()?.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (name, index) = rest.rsplit_once('-')?;
        let total = count
            .parse()
            .ok()
            .filter(|total| (1..=MAX_PARTS).contains(total) && index.len() == 5 && count.len() == 5)?;
        Some((1..=total).map(|index| path.with_file_name(format!("{name}-{index:05}-of-{count}.gguf"))).collect())
    };
    split().unwrap_or_else(|| vec![path.to_owned()])
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    fn file(name: &str, layers: &[u32], shape: [u64; 2]) -> Vec<u8> {
        let text = |text: &str| [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat();
        let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        let mut bytes = [
            [b"GGUF".to_vec(), words(&[3, 1, 0, 3, 0])].concat(),
            [text("name"), words(&[8]), text(name)].concat(),
            [text("heads"), words(&[9, 4, layers.len() as u32, 0]), words(layers)].concat(),
            [text("tokens"), words(&[9, 8, 2, 0]), text("a"), text("")].concat(),
            [text("w"), words(&[2, shape[0] as u32, 0, shape[1] as u32, 0, 8, 0, 0])].concat(),
        ]
        .concat();
        bytes.resize(bytes.len().next_multiple_of(32) + (34 * shape[0] / 32 * shape[1]) as usize, 0);
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Header, Unreadable> {
        Header::read(io::Cursor::new(bytes), bytes.len() as u64)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_header_reads_back_and_no_damage_panics(
            name in ".{0,20}", layers in prop::collection::vec(0..99u32, 1..9), rows in 1..5u64, at: Index, byte: u8,
        ) {
            let mut bytes = file(&name, &layers, [64, rows]);
            let header = read(&bytes).unwrap();
            let values = [Value::Number((*layers.iter().max().unwrap()).into()), Value::Text(name), Value::Count(2)];
            prop_assert_eq!(header.keys.into_values().collect::<Vec<_>>(), values);
            let tensor = &header.tensors[0];
            prop_assert_eq!((tensor.dtype(), tensor.offset + 68 * rows), (Some(DType::Q8_0), bytes.len() as u64));

            let cut = at.index(bytes.len());
            let is_in_padding = (tensor.offset - 31..=tensor.offset).contains(&(cut as u64));
            prop_assert!(is_in_padding || read(&bytes[..cut]).is_err_and(|error| cut < 4 || error.to_string().contains("truncated")));
            bytes[cut] = byte;
            _ = read(&bytes);
        }
    }

    #[test]
    fn every_type_has_its_number() {
        assert!(DType::WEIGHTS.iter().all(|dtype| TYPES.split_whitespace().any(|name| name == dtype.name())));
        let of = |type_id| Tensor { name: String::new(), type_id, shape: [1; 4], offset: 0 }.dtype();
        assert_eq!([23, 30, 39, 42].map(of), [DType::IQ4_XS, DType::BF16, DType::MXFP4, DType::Q2_0].map(Some));
    }
}
