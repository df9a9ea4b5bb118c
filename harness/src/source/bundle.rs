//! A wrong node's inputs as one file, which `conform run` replays without the model.
//!
//! The file is a line that names the format, a line of JSON, and then each input's bytes. A word such as
//! `ffn_out-3.bundle/n=9,m=16` names the same data cut down, as a finding's smallest case does.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use conform_ops::{Case, CaseError, DType, Input, Keys, Layout, Output, Problem, graph::Original};
use conform_reference::Reference;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::system::{from_home, privacy::Scrubber};

const MAGIC: &str = "conform bundle ";
const FORMAT: u32 = 1;
pub(crate) const MAX_BYTES: usize = 4 << 30;
const MAX_HEADER_BYTES: u64 = 1 << 26;
const EXTENSION: &str = ".bundle";
/// The parameter that tells the cases of two bundles of one shape apart.
const IDENTITY: &str = "bundle";

/// Why a file cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("it is not a bundle of `conform trace`")]
    NoBundle,
    #[error("it has format {0}, which is newer than this conform's {FORMAT}; update conform")]
    Newer(String),
    #[error("it is damaged: {0}")]
    Header(#[from] serde_json::Error),
    #[error("{0} is damaged, or larger than the limit of {limit} GiB", limit = MAX_BYTES >> 30)]
    Tensor(String),
    #[error("it is truncated")]
    Truncated,
    #[error("it is damaged: its checksum does not match")]
    Checksum,
    #[error(transparent)]
    Case(#[from] CaseError),
    #[error("its tensors do not fit its op")]
    Misfit,
}

#[derive(Serialize, Deserialize)]
struct Tensor {
    name: String,
    #[serde(rename = "type")]
    dtype: String,
    shape: [usize; 4],
    strides: [usize; 4],
    /// The shape of the contiguous tensor whose bytes are stored.
    parent: [usize; 4],
    weight: bool,
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// Where it came from, for people.
    node: String,
    case: String,
    /// The bits of each, as an f32.
    parameters: BTreeMap<String, u32>,
    inputs: Vec<Tensor>,
    output: Tensor,
    /// The index of the value that was furthest off. Cutting the data down keeps it.
    #[serde(default)]
    worst: [usize; 4],
    /// The node as its build had it.
    #[serde(default)]
    original: Option<Original>,
}

impl Tensor {
    fn new(name: &str, Layout { dtype, shape, strides, parent, offset }: Layout, weight: bool) -> Tensor {
        Tensor { name: name.to_owned(), dtype: dtype.to_string(), shape, strides, parent, weight, offset }
    }

    /// `None` unless every row lies within the parent, and that within the limit.
    fn layout(&self) -> Option<Layout> {
        let dtype =
            [DType::I32, DType::I64].into_iter().find(|one| one.name() == self.dtype).or(self.dtype.parse().ok())?;
        let layout =
            Layout { dtype, shape: self.shape, strides: self.strides, offset: self.offset, parent: self.parent };
        is_sound(&layout).then_some(layout)
    }
}

fn is_sound(layout: &Layout) -> bool {
    let is_shape = |shape: &[usize; 4]| {
        let count = shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size));
        count.is_some_and(|count| (1..=8 * MAX_BYTES).contains(&count))
            && shape[0].is_multiple_of(layout.dtype.block_len())
    };
    let is_within = || layout.end().is_some_and(|end| end <= layout.bytes()) && layout.bytes() <= MAX_BYTES;
    !layout.dtype.is_foreign() && is_shape(&layout.shape) && is_shape(&layout.parent) && is_within()
}

/// Whether a recorded node's tensors agree with the problem's. A kernel must not be blamed for those that do not.
fn fits(original: &Original, problem: &Problem) -> bool {
    let places = original.sources.iter().flatten().chain([&original.result]);
    let mut layouts = places.map(|place| &place.layout).chain(original.owners.iter().map(|owner| &owner.layout));
    layouts.all(is_sound) && original.fits(problem)
}

pub(crate) struct Bundle {
    /// As it was named on the command line.
    pub name: String,
    /// The case that that names.
    pub case: Case,
    /// The file's path, as a word for the shell.
    file: String,
    /// All of the file's data.
    pub problem: Problem,
    worst: [usize; 4],
}

fn digest(header: &[u8], inputs: &[Input]) -> String {
    format!(
        "{:x}",
        inputs
            .iter()
            .fold(Sha256::new_with_prefix(header), |hasher, input| hasher.chain_update(input.bytes(0)))
            .finalize()
    )
}

/// Writes a recorded problem. `node` says where it came from.
pub(crate) fn save(path: &Path, problem: &Problem, node: &str, worst: [usize; 4]) -> io::Result<()> {
    let header = serde_json::to_string(&Header {
        node: node.to_owned(),
        case: problem.case.to_string(),
        parameters: problem.case.parameters().map(|(name, value)| (name.to_owned(), value.to_bits())).collect(),
        inputs: problem.inputs.iter().map(|input| Tensor::new(&input.name, input.layout, input.is_weight)).collect(),
        output: Tensor::new(&problem.outputs[0].name, problem.outputs[0].layout, false),
        worst,
        original: problem.case.original().cloned(),
    })?;
    let write = || {
        let mut file = File::create(path)?;
        write!(file, "{MAGIC}{FORMAT} {}\n{header}\n", digest(header.as_bytes(), &problem.inputs))?;
        problem.inputs.iter().try_for_each(|input| file.write_all(input.bytes(0)))
    };
    write().inspect_err(|_| _ = std::fs::remove_file(path))
}

fn read(file: File) -> Result<(Problem, [usize; 4]), Unreadable> {
    let (len, mut file) = (file.metadata().map_or(0, |file| file.len()), BufReader::new(file));
    let mut line = || {
        let mut bytes = Vec::new();
        _ = file.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut bytes);
        String::from_utf8_lossy(&bytes).trim_end().to_owned()
    };
    let (first, json) = (line(), line());
    let (format, checksum) =
        first.strip_prefix(MAGIC).and_then(|rest| rest.split_once(' ')).ok_or(Unreadable::NoBundle)?;
    if format != FORMAT.to_string() {
        return Err(Unreadable::Newer(format.to_owned()));
    }
    let header: Header = serde_json::from_str(&json)?;
    let layout = |tensor: &Tensor| tensor.layout().ok_or_else(|| Unreadable::Tensor(tensor.name.clone()));
    let mut inputs = Vec::new();
    for tensor in &header.inputs {
        let layout = layout(tensor)?;
        let mut bytes = vec![0; layout.bytes().min(len as usize)];
        file.read_exact(&mut bytes).map_err(|_| Unreadable::Truncated)?;
        let input = Input::new(&tensor.name, layout, vec![bytes]);
        inputs.push(if tensor.weight { input.weight() } else { input });
    }
    if digest(json.as_bytes(), &inputs) != checksum {
        return Err(Unreadable::Checksum);
    }
    let identity = (IDENTITY, u32::from_str_radix(&checksum[..6], 16).unwrap_or(0) as f32);
    let parameters = header.parameters.iter().map(|(name, bits)| (&name[..], f32::from_bits(*bits)));
    let case = header.case.parse::<Case>()?.recorded(parameters.chain([identity]));
    let case = header.original.into_iter().fold(case, Case::with_original);
    let out = layout(&header.output)?;
    let problem = Problem {
        case,
        inputs,
        outputs: vec![Output::new(&header.output.name, Layout::contiguous(out.dtype, out.shape))],
    };
    // A kernel must not be blamed for tensors that do not fit their op.
    let fits_op = catch_unwind(AssertUnwindSafe(|| Reference::new(&problem).values()[0].len() == out.elements()));
    if fits_op.unwrap_or(false) && problem.case.original().is_none_or(|original| fits(original, &problem)) {
        Ok((problem, header.worst))
    } else {
        Err(Unreadable::Misfit)
    }
}

fn identity(case: &Case) -> Option<f32> {
    case.parameters().find(|(name, _)| *name == IDENTITY).map(|(_, value)| value)
}

/// A word's file, and the keys after that.
fn split(word: &str) -> (&str, &str) {
    let cut = word
        .rsplit_once('/')
        .filter(|(file, keys)| file.ends_with(EXTENSION) && keys.contains('=') && !keys.ends_with(EXTENSION));
    cut.unwrap_or((word, ""))
}

impl Bundle {
    fn path(word: &str) -> PathBuf {
        from_home(split(word).0.into())
    }

    /// Whether a word on the command line is a file and no id.
    pub fn is_meant(word: &str) -> bool {
        split(word).0.ends_with(EXTENSION)
            || (!word.contains('=') && word.parse::<Case>().is_err() && Bundle::path(word).is_file())
    }

    /// Whether a recorded case has data in some bundle.
    pub fn holds_data_of(case: &Case) -> bool {
        identity(case).is_some()
    }

    /// The word as a report may hold it.
    pub fn shown(word: &str) -> String {
        if Bundle::is_meant(word) { Scrubber::new().text(word) } else { word.to_owned() }
    }

    pub fn open(word: &str) -> Result<Bundle, Unreadable> {
        let path = Bundle::path(word);
        let (problem, worst) = read(File::open(&path)?)?;
        let keys = Keys::parse(problem.case.op(), split(word).1, &[])?;
        let case = if keys == Keys::default() { problem.case.clone() } else { problem.case.varied(&keys)? };
        Ok(Bundle { name: word.to_owned(), case, file: Scrubber::new().shell_word(&path), problem, worst })
    }

    pub fn is_source_of(&self, case: &Case) -> bool {
        identity(case) == identity(&self.case)
    }

    /// The problem of its own case, or of one that was varied from that.
    pub fn problem_of(&self, case: &Case) -> Option<Problem> {
        if *case == self.problem.case { Some(self.problem.clone()) } else { self.problem.cut_to(case, self.worst) }
    }

    /// The word for the shell that names such a case.
    pub fn word_for(&self, case: &Case) -> String {
        let changed = case.values().filter(|(key, value)| self.problem.case.get(key.name()) != Some(value));
        let pairs: Vec<String> = changed.map(|(key, value)| format!("{}={value}", key.name())).collect();
        if pairs.is_empty() { self.file.clone() } else { format!("{}/{}", self.file, pairs.join(",")) }
    }
}
