//! Reads the case strings of llama.cpp's `test-backend-ops`, from its console output or its CSV.

pub(crate) mod export;
mod fields;
mod fused;
mod log;
mod sixteen;
mod small;

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use conform_ops::{Case, DType, Op};
use conform_reports::{FileError, read_text, terminal::count};
use fields::{Converted, Fields, Reason, require};
use regex::Regex;

const MAX_BYTES: u64 = 64 << 20;

/// How many reasons, ops or fields a remark lists.
const LISTED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub(crate) enum NothingImported {
    #[error(transparent)]
    Unreadable(#[from] FileError),
    #[error("{} has no case of test-backend-ops, such as MUL_MAT(type_a=f16,...)", .0.display())]
    NoCase(PathBuf),
    #[error("nothing was tested: every case of {} was left out", .0.display())]
    AllLeftOut(PathBuf),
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
    pub cases: Vec<Case>,
    /// What was left out.
    pub remarks: Vec<String>,
    lost: Vec<LostFailure>,
}

impl Imported {
    pub fn unless_empty(self, path: &Path) -> Result<Imported, NothingImported> {
        match (self.cases.is_empty(), self.remarks.is_empty()) {
            (true, true) => Err(NothingImported::NoCase(path.to_owned())),
            (true, false) => Err(NothingImported::AllLeftOut(path.to_owned())),
            (false, _) => Ok(self),
        }
    }

    /// The failures of the log that are not run again, if there are any among these ops, or with none among all.
    pub fn lost_failures(&self, ops: &[Op]) -> Option<String> {
        let is_wanted = |lost: &&LostFailure| ops.is_empty() || lost.op.is_some_and(|op| ops.contains(&op));
        let lost: Vec<&LostFailure> = self.lost.iter().filter(is_wanted).collect();
        let first = &lost.first()?.text;
        Some(format!("{} of the log could not be imported, such as {first}", count(lost.len(), "failing case")))
    }
}

/// Our op for one of the peer's tests, by its name in lower case.
fn op(name: &str) -> Option<Op> {
    fused::op(name).or_else(|| Op::of_ggml(name))
}

fn case(name: &str, fields: &Fields) -> Converted {
    if let Some(op) = fused::op(name) {
        return fused::case(fields, name, op);
    }
    let op = op(name).ok_or(Reason::OtherOp)?;
    let dtype = || fields.dtype_or("type type_dst", DType::F32);
    let in_f32 = |case: Converted| require(dtype()? == DType::F32, "type").and(case);
    match op {
        Op::MulMat => sixteen::mul_mat(fields),
        Op::MulMatId => sixteen::mul_mat_id(fields),
        Op::FlashAttn => sixteen::flash_attn(fields),
        Op::Gdn => in_f32(sixteen::gdn(fields)),
        Op::SsmScan => in_f32(sixteen::ssm_scan(fields)),
        Op::SsmConv => in_f32(sixteen::ssm_conv(fields, "none")),
        Op::RmsNorm | Op::L2Norm => in_f32(sixteen::norm(fields, op)),
        Op::SoftMax => in_f32(sixteen::soft_max(fields)),
        Op::Rope | Op::RopeBack => sixteen::rope(fields, op, dtype()?),
        Op::Glu => sixteen::glu(fields, dtype()?, name),
        Op::GetRows => sixteen::get_rows(fields, dtype()?),
        Op::SetRows => sixteen::set_rows(fields, dtype()?),
        _ => small::case(fields, op),
    }
}

/// The sum of some counts, and a list of the largest.
fn tally(counts: BTreeMap<String, usize>) -> (usize, String) {
    let mut counts: Vec<(String, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let listed: Vec<String> = counts.iter().take(LISTED).map(|(what, count)| format!("{count} {what}")).collect();
    let more = if counts.len() > LISTED { "; ..." } else { "" };
    (counts.iter().map(|(_, count)| count).sum(), listed.join("; ") + more)
}

/// What became of a log's lines.
#[derive(Default)]
struct Account {
    taken: usize,
    left_out: BTreeMap<String, usize>,
    other_ops: BTreeMap<String, usize>,
    unknown_fields: BTreeSet<String>,
}

impl Account {
    fn remarks(self) -> Vec<String> {
        let ((ours, reasons), (others, ops)) = (tally(self.left_out), tally(self.other_ops));
        let mut remarks = Vec::new();
        if ours > 0 {
            let (taken, all) = (self.taken, count(self.taken + ours, "case"));
            remarks.push(format!("imported {taken} of {all} of our ops, and left out {reasons}"));
        }
        if others > 0 {
            remarks.push(format!("left out {} of other ops: {ops}", count(others, "case")));
        }
        if !self.unknown_fields.is_empty() {
            let unknown: Vec<String> = self.unknown_fields.into_iter().take(LISTED).collect();
            remarks.push(format!("these keys are unknown, and the cases run without them: {}", unknown.join(", ")));
        }
        remarks
    }
}

fn convert(text: &str) -> Imported {
    let text = log::plain(text);
    let (mut imported, mut account, mut seen) = (Imported::default(), Account::default(), HashSet::new());
    for line in log::lines(&text) {
        let (name, fields) = (line.op.to_lowercase(), Fields::parse(line.keys));
        // A line that was wrapped or cut would otherwise run with defaults.
        let case = if line.is_cut_short && op(&name).is_some() { Err(Reason::CutShort) } else { case(&name, &fields) };
        let loss = match case {
            Ok(case) => {
                account.taken += 1;
                imported.cases.extend(seen.insert(case.clone()).then_some(case));
                let unknown: Vec<String> = fields.unknown().map(|field| format!("{field} of {}", line.op)).collect();
                let loss = unknown.first().map(|field| format!("the key {field} is unknown"));
                account.unknown_fields.extend(unknown);
                loss
            }
            Err(Reason::OtherOp) => {
                *account.other_ops.entry(line.op.to_owned()).or_default() += 1;
                Some(Reason::OtherOp.to_string())
            }
            Err(reason) => {
                *account.left_out.entry(format!("{}: {reason}", line.op)).or_default() += 1;
                Some(reason.to_string())
            }
        };
        if let Some(reason) = loss.filter(|_| line.has_failed) {
            imported.lost.push(LostFailure { op: op(&name), text: format!("{line}: {reason}") });
        }
    }
    Imported { remarks: account.remarks(), ..imported }
}

/// The cases in any text that failed, or that have no status, as after a crash.
pub(crate) fn suspects(text: &str) -> Vec<Case> {
    let text = log::plain(text);
    let lines = log::lines(&text).into_iter().filter(|line| !line.is_cut_short && (line.has_failed || !line.has_ended));
    let mut seen = HashSet::new();
    let cases = lines.filter_map(|line| case(&line.op.to_lowercase(), &Fields::parse(line.keys)).ok());
    cases.filter(|case| seen.insert(case.clone())).collect()
}

/// A text without its case strings, whose types and sizes are not a model's.
pub(crate) fn without_cases(text: &str) -> Cow<'_, str> {
    Regex::new(r"[A-Z][A-Z0-9_]+\([a-z_]+=[^()\n]*\)").expect("valid").replace_all(text, " ")
}

pub(crate) fn read(path: &Path) -> Result<Imported, NothingImported> {
    Ok(convert(&read_text(path, MAX_BYTES)?))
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
            assert_eq!((imported.cases, imported.remarks), (vec![id.parse().unwrap()], Vec::new()));
        }
    }

    #[test]
    fn small_ops_and_fused_graphs_become_cases() {
        for (line, id) in [
            ("ADD(type=f32,ne=[4,1,3,1],nr=[1,2,1,1],nf=1,perm1=1)", "add/d=4,n=2,batch=3,n_y=1,view_y=order1203"),
            ("MUL(type=f32,ne=[4,5,1,1],nr=[1,1,1,1],nf=3)", "mul_chain/count=3,d=4,n=5"),
            (
                "CPY(type_src=f32,type_dst=f16,ne_src=[2,3,4,1],permute_src=[0,2,1,3])",
                "cpy/d=2,n=4,batch=3,view_x=swap12",
            ),
            (
                "TOPK_MOE(ne=[64,5,1,1],n_expert_used=4,with_norm=1,bias_probs=0,gating_func=1)",
                "moe_route/experts=64,used=4,n=5,gating=sigmoid",
            ),
            ("NORM_MUL_ADD(type=f32,ne=[8,1,1,1],eps=0.000010,broadcast=0)", "norm_fused/norm=layer,adds=2,d=8,n=1"),
            (
                "SILU_MUL(type=f16,ne=[8,2,1,1],swap=0,layout=pad_other,tail=)",
                "unary_mul/type=f16,d=8,n=2,view_y=gap16x0x0",
            ),
            (
                "GELU_MUL(type=bf16,ne=[8,2,1,1],swap=0,layout=packed,tail=)",
                "unary_mul/type=bf16,function=gelu,d=8,n=2",
            ),
            (
                "RMS_NORM_MUL_ROPE(ne=[8,2,3,1],eps=0.000001,multi_add=1,mul=1,rope=1,set_rows=0,broadcast=1,mode=2)",
                "rope_fused/d=8,heads=2,n=3,adds=yes,cache=no,eps=1e-6",
            ),
        ] {
            let imported = convert(line);
            assert_eq!((imported.cases, imported.remarks), (vec![id.parse().unwrap()], Vec::new()), "{line}");
        }
    }

    #[test]
    fn a_failure_is_lost_only_if_its_own_case_failed_and_is_not_the_same_as_ours() {
        for (log, is_lost) in [
            ("OUT_PROD(type=f32): FAIL", true),
            ("OUT_PROD(type=f32): [OUT_PROD] NMSE = 0.3 > 0.0005\nFAIL", true),
            ("OUT_PROD(type=f32): OK\nBackend 2/2\nOUT_PROD(type=f32): FAIL", true),
            ("FALCON(): FAIL", true),
            ("L2_NORM(type=f32,ne=[4,1,1,1],novel=2): FAIL", true),
            (r#""CUDA0","OUT_PROD","type=f32","test","1","test failed","CUDA""#, true),
            ("L2_NORM(type=f32,ne=[4,1,1,1]): FAIL\nOUT_PROD(type=f32): OK\n  Backend CUDA0: FAIL", false),
            ("OUT_PROD(type=f32): not supported [CUDA0]\nFAIL", false),
            ("Failing tests:\n  OUT_PROD(type=f32)\n  Backend CUDA0: FAIL", true),
        ] {
            assert_eq!(convert(log).lost_failures(&[]).is_some(), is_lost, "{log}");
        }
    }

    #[test]
    fn half_a_line_is_no_case() {
        let imported = convert("MUL_MAT(type_a=f16,type_b=f32,m=16,n=9,k=25\n6,bs=[2,3]): FAIL");
        assert!(imported.cases.is_empty() && imported.remarks[0].contains("cut short"));
    }

    #[test]
    fn what_is_left_out_or_unknown_is_said() {
        let remarks = convert(
            "OUT_PROD(type=f32)\nL2_NORM(type=f32,ne=[4,1,1,1],noncontig_rows=1)\nL2_NORM(type=f32,ne=[4,1,1,1],novel=2)",
        )
        .remarks;
        assert!(
            remarks[0].contains("1 of 2 cases")
                && remarks[1].contains("1 OUT_PROD")
                && remarks[2].contains("novel of L2_NORM"),
            "{remarks:?}"
        );
    }
}
