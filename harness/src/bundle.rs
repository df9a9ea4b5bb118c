//! A wrong node's inputs as one file, which `conform run` replays without the model.
//!
//! The file is a line that names the format, a line of JSON, and then each input's bytes.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use conform_ops::{Case, DType, Input, Layout, Output, Problem};
use conform_reference::Reference;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{cli::from_home, privacy::Scrubber};

const MAGIC: &str = "conform bundle ";
const FORMAT: u32 = 1;
pub(crate) const MAX_BYTES: usize = 4 << 30;
const MAX_HEADER_BYTES: u64 = 1 << 16;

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
}

impl Tensor {
    fn new(name: &str, Layout { dtype, shape, strides, parent, .. }: Layout, weight: bool) -> Tensor {
        Tensor { name: name.to_owned(), dtype: dtype.to_string(), shape, strides, parent, weight }
    }

    /// `None` unless every row lies within the parent, and that within the limit.
    fn layout(&self) -> Option<Layout> {
        let dtype =
            [DType::I32, DType::I64].into_iter().find(|one| one.name() == self.dtype).or(self.dtype.parse().ok())?;
        let is_sound = |shape: &[usize; 4]| {
            let count = shape.iter().try_fold(1usize, |count, size| count.checked_mul(*size));
            count.is_some_and(|count| (1..=8 * MAX_BYTES).contains(&count))
                && shape[0].is_multiple_of(dtype.block_len())
        };
        let layout = Layout { dtype, shape: self.shape, strides: self.strides, offset: 0, parent: self.parent };
        let reach = |end: usize, axis: usize| end.checked_add((self.shape[axis] - 1).checked_mul(self.strides[axis])?);
        let end = || (1..4).try_fold(dtype.row_bytes(self.shape[0]), reach);
        (is_sound(&self.shape) && is_sound(&self.parent) && end()? <= layout.bytes() && layout.bytes() <= MAX_BYTES)
            .then_some(layout)
    }
}

pub(crate) struct Bundle {
    /// As it was named on the command line.
    pub name: String,
    /// Its path, as a word for the shell.
    pub word: String,
    pub problem: Problem,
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
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only `trace` saves one"))]
pub(crate) fn save(path: &Path, problem: &Problem, node: &str) -> io::Result<()> {
    let header = serde_json::to_string(&Header {
        node: node.to_owned(),
        case: problem.case.to_string(),
        parameters: problem.case.parameters().map(|(name, value)| (name.to_owned(), value.to_bits())).collect(),
        inputs: problem.inputs.iter().map(|input| Tensor::new(&input.name, input.layout, input.is_weight)).collect(),
        output: Tensor::new(&problem.outputs[0].name, problem.outputs[0].layout, false),
    })?;
    let write = || {
        let mut file = File::create(path)?;
        write!(file, "{MAGIC}{FORMAT} {}\n{header}\n", digest(header.as_bytes(), &problem.inputs))?;
        problem.inputs.iter().try_for_each(|input| file.write_all(input.bytes(0)))
    };
    write().inspect_err(|_| _ = std::fs::remove_file(path))
}

fn read(file: File) -> Result<Problem, String> {
    let (len, mut file) = (file.metadata().map_or(0, |file| file.len()), BufReader::new(file));
    let mut line = || {
        let mut bytes = Vec::new();
        _ = file.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut bytes);
        String::from_utf8_lossy(&bytes).trim_end().to_owned()
    };
    let (first, json) = (line(), line());
    let (format, checksum) = first
        .strip_prefix(MAGIC)
        .and_then(|rest| rest.split_once(' '))
        .ok_or("it is not a bundle of `conform trace`")?;
    if format != FORMAT.to_string() {
        return Err(format!("it has format {format}, which is newer than this conform's {FORMAT}; update conform"));
    }
    let header: Header = serde_json::from_str(&json).map_err(|error| format!("it is damaged: {error}"))?;
    let layout = |tensor: &Tensor| {
        tensor.layout().ok_or(format!(
            "{} is damaged, or larger than the limit of {} GiB",
            tensor.name,
            MAX_BYTES >> 30
        ))
    };
    let mut inputs = Vec::new();
    for tensor in &header.inputs {
        let layout = layout(tensor)?;
        let mut bytes = vec![0; layout.bytes().min(len as usize)];
        file.read_exact(&mut bytes).map_err(|_| "it is truncated")?;
        let input = Input::new(&tensor.name, layout, vec![bytes]);
        inputs.push(if tensor.weight { input.weight() } else { input });
    }
    if digest(json.as_bytes(), &inputs) != checksum {
        return Err("it is damaged: its checksum does not match".to_owned());
    }
    // Two bundles of one shape are two cases.
    let identity = ("bundle", u32::from_str_radix(&checksum[..6], 16).unwrap_or(0) as f32);
    let parameters = header.parameters.iter().map(|(name, bits)| (&name[..], f32::from_bits(*bits)));
    let case = header.case.parse::<Case>().map_err(|error| error.to_string())?.recorded(parameters.chain([identity]));
    let out = layout(&header.output)?;
    let problem = Problem {
        case,
        inputs,
        outputs: vec![Output::new(&header.output.name, Layout::contiguous(out.dtype, out.shape))],
    };
    // A kernel must not be blamed for tensors that do not fit their op.
    let fits = || Reference::new(&problem).values()[0].len() == out.elements();
    if catch_unwind(AssertUnwindSafe(fits)).unwrap_or(false) {
        Ok(problem)
    } else {
        Err("its tensors do not fit its op".to_owned())
    }
}

impl Bundle {
    fn path(word: &str) -> PathBuf {
        from_home(word.into())
    }

    /// Whether a word on the command line is a file and no id.
    pub fn is_meant(word: &str) -> bool {
        word.ends_with(".bundle")
            || (!word.contains('=') && word.parse::<Case>().is_err() && Bundle::path(word).is_file())
    }

    /// The word as a report may hold it.
    pub fn shown(word: &str) -> String {
        if Bundle::is_meant(word) { Scrubber::new().text(word) } else { word.to_owned() }
    }

    pub fn open(word: &str) -> Result<Bundle, String> {
        let path = Bundle::path(word);
        let problem = File::open(&path)
            .map_err(|error| error.to_string())
            .and_then(read)
            .map_err(|reason| format!("{word}: {reason}"))?;
        Ok(Bundle { name: word.to_owned(), word: Scrubber::new().shell_word(&path), problem })
    }
}
