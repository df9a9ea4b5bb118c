//! A program's data: as arrays in its source while they are short, and else in a file beside it.

use conform_ops::DType;
use conform_reference::Right;

use super::literal::{double, float};

/// The most numbers that one array in the source has.
const MAX_NUMBERS: usize = 1024;
const LINE_LEN: usize = 116;

#[derive(Default)]
pub(super) struct Data {
    pub arrays: String,
    pub file: Vec<u8>,
}

/// The shortest start that gives all items if it is repeated, unless that is too long for an array.
fn period<T: PartialEq>(items: &[T]) -> &[T] {
    let repeats = |len: &usize| items[*len..] == items[..items.len() - len];
    &items[..(1..items.len().min(MAX_NUMBERS)).find(repeats).unwrap_or(items.len())]
}

/// Each function here gives the two arguments that stand for its data: a pointer, and a size.
impl Data {
    fn array(&mut self, kind: &str, name: &str, items: impl Iterator<Item = String>) -> String {
        let mut lines = vec![String::new()];
        for item in items {
            if lines[lines.len() - 1].len() + item.len() >= LINE_LEN {
                lines.push(String::new());
            }
            lines.last_mut().into_iter().for_each(|line| *line += &format!(" {item},"));
        }
        self.arrays += &format!("static const {kind} {name}[] = {{\n   {}\n}};\n", lines.join("\n   "));
        format!("{name}, sizeof {name}")
    }

    fn stored(&mut self, bytes: &[u8]) -> String {
        self.file.extend(bytes);
        format!("load({}, {len}), {len}", self.file.len() - bytes.len(), len = bytes.len())
    }

    pub fn tensor(&mut self, name: &str, dtype: DType, bytes: &[u8]) -> String {
        if ![DType::F32, DType::I32].contains(&dtype) {
            let bytes = period(bytes);
            return match bytes.len() {
                ..=MAX_NUMBERS => self.array("unsigned char", name, bytes.iter().map(u8::to_string)),
                _ => self.stored(bytes),
            };
        }
        let words = period(bytes.as_chunks::<4>().0);
        match (words.len(), dtype) {
            (..=MAX_NUMBERS, DType::F32) => {
                self.array("float", name, words.iter().map(|word| float(f32::from_le_bytes(*word))))
            }
            (..=MAX_NUMBERS, _) => {
                self.array("int32_t", name, words.iter().map(|word| i32::from_le_bytes(*word).to_string()))
            }
            _ => self.stored(words.as_flattened()),
        }
    }

    pub fn rights(&mut self, name: &str, rights: &[Right]) -> String {
        // A limit reads better with three digits, and is never rounded down.
        let short = |limit: f64| format!("{:.2e}", 1.005 * limit).parse().unwrap_or(limit);
        let bits: Vec<[u64; 3]> = rights
            .iter()
            .map(|right| [right.value, short(right.limit), short(right.row_limit)].map(f64::to_bits))
            .collect();
        let bits = period(&bits);
        if 3 * bits.len() > MAX_NUMBERS {
            return self.stored(&bits.as_flattened().iter().flat_map(|bits| bits.to_le_bytes()).collect::<Vec<u8>>());
        }
        let triple = |bits: &[u64; 3]| format!("{{{}}}", bits.map(|bits| double(f64::from_bits(bits))).join(", "));
        self.array("struct right", name, bits.iter().map(triple))
    }
}
