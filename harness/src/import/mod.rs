//! Reads the case strings of llama.cpp's `test-backend-ops`, from its console output or its CSV.

mod log;
mod ops;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
    str::FromStr,
};

use conform_ops::{Case, Op};
use conform_reports::{read_text, terminal::count};

use crate::{exit::Error, output};

const MAX_BYTES: u64 = 64 << 20;

/// One case string's keys. Each is taken once, so that those that nothing took are known.
struct Keys<'a>(RefCell<BTreeMap<&'a str, &'a str>>);

/// Why a case is left out.
type Reason = String;

impl<'a> Keys<'a> {
    fn parse(text: &'a str) -> Keys<'a> {
        let (mut keys, mut rest) = (BTreeMap::new(), text);
        while let Some((name, after)) = rest.split_once('=') {
            let end = if after.starts_with('[') { after.find(']').map(|at| at + 1) } else { after.find(',') };
            let (value, next) = after.split_at(end.unwrap_or(after.len()));
            keys.insert(name.trim_matches([',', ' ']), value.trim());
            rest = next;
        }
        Keys(RefCell::new(keys))
    }

    /// The value under the first of some names that it has had.
    fn word(&self, names: &str) -> Option<&'a str> {
        names.split(' ').find_map(|name| self.0.borrow_mut().remove(name))
    }

    fn optional<T: FromStr>(&self, names: &str) -> Result<Option<T>, Reason> {
        let parse = |word: &str| word.parse().map_err(|_| format!("`{names}` cannot be read"));
        self.word(names).map(parse).transpose()
    }

    fn get<T: FromStr>(&self, names: &str) -> Result<T, Reason> {
        self.optional(names)?.ok_or_else(|| format!("`{names}` is missing"))
    }

    /// A size that cannot overflow when two are multiplied.
    fn size(&self, names: &str, default: Option<u32>) -> Result<u64, Reason> {
        self.optional(names)?.or(default).map(u64::from).ok_or_else(|| format!("`{names}` is missing"))
    }

    fn is_set(&self, name: &str) -> bool {
        self.word(name).is_some_and(|word| !is_zero(word))
    }

    /// A list, or a single number where there is now one. What it lacks comes from the default.
    fn sizes<const N: usize>(&self, names: &str, mut sizes: [u64; N]) -> Result<[u64; N], Reason> {
        for (size, word) in
            sizes.iter_mut().zip(self.word(names).iter().flat_map(|list| list.trim_matches(['[', ']']).split(',')))
        {
            *size = word.trim().parse::<u32>().map_err(|_| format!("`{names}` cannot be read"))?.into();
        }
        Ok(sizes)
    }

    /// Leaves the case out if it uses any of these options.
    fn without(&self, names: &str) -> Result<(), Reason> {
        names.split(' ').find(|name| self.is_set(name)).map_or(Ok(()), |name| Err(format!("`{name}` has no key here")))
    }
}

fn is_zero(word: &str) -> bool {
    word.chars().all(|c| "0.,[]".contains(c))
}

/// A case that failed in the log, and that none of ours is the same as.
struct LostFailure {
    /// Ours of that name, if we have one.
    op: Option<Op>,
    text: String,
}

#[derive(Default)]
pub(crate) struct Imported {
    /// Each once.
    pub ids: Vec<String>,
    /// What was left out.
    pub remarks: Vec<String>,
    lost: Vec<LostFailure>,
}

impl Imported {
    /// The failures of the log that are not run again, if there are any among these ops, or with none among all.
    pub fn lost_failures(&self, ops: &[Op]) -> Option<String> {
        let is_wanted = |lost: &&LostFailure| ops.is_empty() || lost.op.is_some_and(|op| ops.contains(&op));
        let lost: Vec<&LostFailure> = self.lost.iter().filter(is_wanted).collect();
        let first = &lost.first()?.text;
        Some(format!("{} of the log could not be imported, such as {first}", count(lost.len(), "failing case")))
    }
}

/// A line's case with the keys that it has to go without, or why there is none. `None` if the op is not one of ours.
fn case(line: &log::Line) -> Option<Result<(Case, Vec<String>), Reason>> {
    let keys = Keys::parse(line.keys);
    let id = ops::id(line.op, &keys)?;
    // A line that was wrapped or cut would otherwise run with defaults.
    let id = if line.is_cut_short { Err("its line is cut short".to_owned()) } else { id };
    let first_clause = |error: String| error.split([';', '(']).next().unwrap_or_default().trim().to_owned();
    let case = id.and_then(|id| id.parse::<Case>().map_err(|error| first_clause(error.to_string())));
    let unknown = keys.0.into_inner().into_iter().filter(|(_, value)| !is_zero(value));
    let unknown = unknown.map(|(name, _)| format!("{name} of {}", line.op)).collect();
    Some(case.map(|case| (case, unknown)))
}

fn convert(text: &str) -> Imported {
    let text = log::without_colours(text);
    let (mut imported, mut seen, mut unknown, mut taken) = (Imported::default(), HashSet::new(), BTreeSet::new(), 0);
    let (mut others, mut left_out) = (BTreeMap::<&str, usize>::new(), BTreeMap::<String, usize>::new());
    for line in log::lines(&text) {
        let loss = match case(&line) {
            None => {
                *others.entry(line.op).or_default() += 1;
                Some("conform has no such op".to_owned())
            }
            Some(Err(reason)) => {
                *left_out.entry(format!("{}: {reason}", line.op)).or_default() += 1;
                Some(reason)
            }
            Some(Ok((case, lacking))) => {
                taken += 1;
                imported.ids.extend(seen.insert(case.clone()).then(|| case.to_string()));
                let loss = lacking.first().map(|key| format!("the key {key} is unknown"));
                unknown.extend(lacking);
                loss
            }
        };
        if let Some(reason) = loss.filter(|_| line.has_failed) {
            imported.lost.push(LostFailure { op: ops::named(line.op), text: format!("{line}: {reason}") });
        }
    }
    let listed = |counts: Vec<(String, usize)>| {
        let (mut counts, total) = (counts.clone(), counts.iter().map(|(_, count)| count).sum::<usize>());
        counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let more = if counts.len() > 12 { "; ..." } else { "" };
        (
            total,
            counts.iter().take(12).map(|(what, count)| format!("{count} {what}")).collect::<Vec<_>>().join("; ") + more,
        )
    };
    let (ours, reasons) = listed(left_out.into_iter().collect());
    let (foreign, ops) = listed(others.into_iter().map(|(op, count)| (op.to_owned(), count)).collect());
    imported
        .remarks
        .extend((ours > 0).then(|| {
            format!("imported {taken} of {} of our ops, and left out {reasons}", count(taken + ours, "case"))
        }));
    imported.remarks.extend((foreign > 0).then(|| format!("left out {} of other ops: {ops}", count(foreign, "case"))));
    let unknown: Vec<String> = unknown.into_iter().take(12).collect();
    imported.remarks.extend(
        (!unknown.is_empty())
            .then(|| format!("these keys are unknown, and the cases run without them: {}", unknown.join(", "))),
    );
    imported
}

/// The ids of a file's cases. It says at once what it leaves out.
pub(crate) fn read(path: &Path) -> Result<Imported, Error> {
    let imported = convert(&read_text(path, MAX_BYTES)?);
    imported.remarks.iter().for_each(|remark| output::warning(remark));
    match (imported.ids.is_empty(), imported.remarks.is_empty()) {
        (true, true) => Err(Error::Usage(format!(
            "{} has no case of test-backend-ops, such as MUL_MAT(type_a=f16,...)",
            path.display()
        ))),
        (true, false) => {
            Err(Error::CannotTest(format!("nothing was tested: every case of {} was left out", path.display())))
        }
        (false, _) => Ok(imported),
    }
}

#[cfg(test)]
mod tests {
    use super::convert;

    #[test]
    fn a_line_of_any_version_and_form_becomes_its_case() {
        for (line, id) in [
            (
                "2026-01-02T03:04:05Z 29: [MUL_MAT] NMSE = 0.3 > 0.0005   MUL_MAT(type_a=q4_K,type_b=f32,m=16,n=9,k=256,bs=[2,3],nr=[1,2],\
                 per=[0,3,2,1],k_v=0,o=1): \x1B[1;31mFAIL\x1B[0m",
                "mul_mat/type=q4_K,m=16,n=9,k=256,batch=2,outer=3,broadcast_outer=2,view_w=swap13,view_x=swap13,data=normal",
            ),
            (
                "CPU;MUL_MAT;type_a=q8_0,type_b=f32,m=4,n=1,k=64,bs=[1,1],nr=[1,1],v=1;support",
                "mul_mat/type=q8_0,m=4,n=1,k=64,view_w=gap2x0x0,view_x=gap64x0x0,data=normal",
            ),
            (
                r#""CPU","FLASH_ATTN_EXT","hsk=72,hsv=64,nh=4,nr=2,kv=96,nb=3,mask=0,prec=def,type_KV=q8_0,permute=[0,2,1,3]","1""#,
                "flash_attn/type_k=q8_0,type_v=q8_0,d=96,d_v=64,heads=8,kv_heads=4,n=3,kv=96,mask=none,scale_d=72,view_q=swap12,\
                 view_kv=swap12_gap0x0x4,data=normal",
            ),
        ] {
            let imported = convert(line);
            assert_eq!((imported.ids, imported.remarks), (vec![id.to_owned()], Vec::new()));
        }
    }

    #[test]
    fn a_failure_is_lost_only_if_its_own_case_failed_and_is_not_the_same_as_ours() {
        for (log, is_lost) in [
            ("ADD(type=f32): FAIL", true),
            ("ADD(type=f32): [ADD] NMSE = 0.3 > 0.0005\nFAIL", true),
            ("ADD(type=f32): OK\nBackend 2/2\nADD(type=f32): FAIL", true),
            ("FALCON(): FAIL", true),
            ("L2_NORM(type=f32,ne=[4,1,1,1],novel=2): FAIL", true),
            (r#""CUDA0","ADD","type=f32","test","1","test failed","CUDA""#, true),
            ("L2_NORM(type=f32,ne=[4,1,1,1]): FAIL\nADD(type=f32): OK\n  Backend CUDA0: FAIL", false),
            ("ADD(type=f32): not supported [CUDA0]\nFAIL", false),
            ("Failing tests:\n  ADD(type=f32)\n  Backend CUDA0: FAIL", true),
        ] {
            assert_eq!(convert(log).lost_failures(&[]).is_some(), is_lost, "{log}");
        }
    }

    #[test]
    fn half_a_line_is_no_case() {
        let imported = convert("MUL_MAT(type_a=f16,type_b=f32,m=16,n=9,k=25\n6,bs=[2,3]): FAIL");
        assert!(imported.ids.is_empty() && imported.remarks[0].contains("cut short"));
    }

    #[test]
    fn what_is_left_out_or_unknown_is_said() {
        let remarks = convert(
            "ADD(type=f32)\nL2_NORM(type=f32,ne=[4,1,1,1],noncontig_rows=1)\nL2_NORM(type=f32,ne=[4,1,1,1],novel=2)",
        )
        .remarks;
        assert!(
            remarks[0].contains("1 of 2 cases")
                && remarks[1].contains("1 ADD")
                && remarks[2].contains("novel of L2_NORM"),
            "{remarks:?}"
        );
    }
}
