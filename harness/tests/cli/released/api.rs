//! The public functions and types of 1b59d98. That this compiles is the test.
#![allow(dead_code, clippy::type_complexity, reason = "nothing here is run")]

use std::{
    ops::{Range, RangeInclusive},
    path::{Path, PathBuf},
    process::ExitCode,
};

use conform_backends as backends;
use conform_ops as ops;
use conform_reference as reference;
use conform_reports as reports;

pub fn ops() {
    let _ = &ops::codebook::IQ1;
    let _ = &ops::codebook::IQ2_XXS;
    let _ = &ops::codebook::IQ2_XS;
    let _ = &ops::codebook::IQ2_S;
    let _ = &ops::codebook::IQ3_XXS;
    let _ = &ops::codebook::IQ3_S;
    let _ = &ops::codebook::IQ4;
    let _: Option<ops::Case> = None;
    let _: fn(&ops::Case) -> ops::Op = ops::Case::op;
    let _ = ops::Case::values;
    let _ = ops::Case::get;
    let _: fn(&ops::Case) -> Vec<ops::DType> = ops::Case::types;
    let _ = ops::Case::spelt;
    let _ = ops::Case::options;
    let _: fn(&ops::Case) -> bool = ops::Case::is_plain;
    let _: fn(&ops::Case, &str, &ops::Value) -> Result<ops::Case, ops::CaseError> = ops::Case::with;
    let _: fn(&ops::Case) -> bool = ops::Case::is_recorded;
    let _ = ops::Case::parameters;
    let _: fn(&ops::Case) -> bool = ops::Case::is_in_place;
    let _: fn(&ops::Case) -> Option<usize> = ops::Case::threads;
    let _: fn(&ops::Case) -> ops::Cost = ops::Case::cost;
    let _: fn(&ops::Case, u64) -> ops::Problem = ops::Case::generate;
    let _: fn(&ops::Case) -> u64 = ops::Case::stable_hash;
    let _: fn(&ops::Case, u64) -> u64 = ops::Case::shard;
    let _: fn(&str, &[ops::DType]) -> Result<ops::Case, ops::CaseError> = ops::Case::parse;
    {
        use ops::DType as T;
        let _ = |value: T| {
            matches!(
                value,
                T::F32
                    | T::F16
                    | T::BF16
                    | T::Q4_0
                    | T::Q4_1
                    | T::Q5_0
                    | T::Q5_1
                    | T::Q8_0
                    | T::Q2_K
                    | T::Q3_K
                    | T::Q4_K
                    | T::Q5_K
                    | T::Q6_K
                    | T::IQ1_S
                    | T::IQ1_M
                    | T::IQ2_XXS
                    | T::IQ2_XS
                    | T::IQ2_S
                    | T::IQ3_XXS
                    | T::IQ3_S
                    | T::IQ4_NL
                    | T::IQ4_XS
                    | T::TQ1_0
                    | T::TQ2_0
                    | T::MXFP4
                    | T::NVFP4
                    | T::Q1_0
                    | T::Q2_0
                    | T::I32
                    | T::I64
                    | T::Foreign(_)
            )
        };
    }
    let _ = ops::DType::WEIGHTS;
    let _: fn(&ops::DType) -> &str = ops::DType::name;
    let _ = ops::DType::CACHE;
    let _: fn(&str, &[ops::DType]) -> Result<ops::DType, ops::UnknownName> = ops::DType::parse;
    let _: fn(ops::DType) -> usize = ops::DType::block_len;
    let _: fn(ops::DType) -> usize = ops::DType::block_bytes;
    let _: fn(ops::DType, usize) -> usize = ops::DType::row_bytes;
    let _: fn(ops::DType) -> bool = ops::DType::is_quantized;
    let _: fn(ops::DType) -> bool = ops::DType::is_fp4;
    let _: fn(ops::DType) -> bool = ops::DType::is_foreign;
    let _: Option<ops::Foreign> = None;
    let _: fn(&str, u16, usize, usize) -> Option<ops::Foreign> = ops::Foreign::new;
    let _: fn(&ops::Foreign) -> u16 = ops::Foreign::id;
    {
        use ops::CaseError as T;
        let _ = |value: T| matches!(value, T::Unknown(_) | T::Malformed(_) | T::Impossible(_));
    }
    let _: Option<ops::UnknownName> = None;
    let _: fn(&ops::UnknownName) -> &str = ops::UnknownName::what;
    let _: fn(&ops::UnknownName) -> Option<&str> = ops::UnknownName::nearest;
    let _: Option<ops::Key> = None;
    let _: fn(&ops::Key) -> &'static str = ops::Key::name;
    let _: fn(&ops::Key) -> &'static str = ops::Key::help;
    let _: fn(&ops::Key) -> ops::Value = ops::Key::default;
    let _: fn(&ops::Key) -> Option<RangeInclusive<i64>> = ops::Key::range;
    let _: fn(&ops::Key) -> String = ops::Key::accepts;
    let _: fn(&ops::Key) -> bool = ops::Key::is_always_printed;
    let _: fn(&ops::Key, &str, &[ops::DType]) -> Result<ops::Value, ops::CaseError> = ops::Key::parse;
    {
        use ops::Value as T;
        let _ = |value: T| match value {
            T::Int(_) | T::Type(_) | T::Choice(_) => (),
        };
    }
    let _ = |ops::Layout { dtype: _, shape: _, strides: _, offset: _, parent: _ }: ops::Layout| ();
    let _: fn(ops::DType, [usize; 4]) -> ops::Layout = ops::Layout::contiguous;
    let _: fn(&ops::Layout) -> bool = ops::Layout::is_contiguous;
    let _: fn(&ops::Layout) -> usize = ops::Layout::bytes;
    let _: fn(&ops::Layout) -> usize = ops::Layout::elements;
    let _: fn(&ops::Layout) -> usize = ops::Layout::rows;
    let _: fn(&ops::Layout, [usize; 3]) -> Range<usize> = ops::Layout::row_at;
    let _: fn(&ops::Layout, usize) -> Range<usize> = ops::Layout::row;
    let _ = |ops::Cost { bytes: _, values: _, work: _ }: ops::Cost| ();
    let _ = |ops::Input { name: _, layout: _, is_weight: _, .. }: ops::Input| ();
    let _: fn(&str, ops::Layout, Vec<Vec<u8>>) -> ops::Input = ops::Input::new;
    let _: fn(&ops::Input, usize, usize) -> (ops::DType, &[u8]) = ops::Input::decodable_row;
    let _: fn(ops::Input) -> ops::Input = ops::Input::weight;
    let _: fn(&ops::Input, usize) -> &[u8] = ops::Input::bytes;
    let _: fn(&ops::Input, usize) -> bool = ops::Input::changes_in;
    let _ = |ops::Output { name: _, layout: _ }: ops::Output| ();
    let _ = ops::Output::POISON;
    let _: fn(&str, ops::Layout) -> ops::Output = ops::Output::new;
    let _ = |ops::Problem { case: _, inputs: _, outputs: _ }: ops::Problem| ();
    let _ = ops::Problem::input;
    let _: fn(&ops::Problem) -> usize = ops::Problem::rounds;
    {
        use ops::Suite as T;
        let _ = |value: T| matches!(value, T::Smoke | T::Standard | T::Large);
    }
    let _: fn(ops::Suite, ops::Op) -> Vec<ops::Case> = ops::Suite::cases;
    let _: fn(ops::Suite, ops::Op, &[ops::DType]) -> Vec<ops::Case> = ops::Suite::cases_with;
    {
        use ops::copy::Path as T;
        let _ = |value: T| match value {
            T::Host | T::From(_) | T::To(_) => (),
        };
    }
    let _ = |ops::copy::Params { path: _, is_async: _, .. }: ops::copy::Params| ();
    let _: fn(&ops::Case) -> ops::copy::Params = ops::copy::Params::of;
    let _ = &ops::elementwise::KINDS;
    let _ = |ops::elementwise::Params { kind: _, numbers: _, mode: _, .. }: ops::elementwise::Params| ();
    let _ = ops::elementwise::Params::of;
    let _ = |ops::flash_attn::Params { scale: _, max_bias: _, softcap: _, f32_precision: _, is_latent: _, .. }: ops::flash_attn::Params| ();
    let _: fn(&ops::Case) -> ops::flash_attn::Params = ops::flash_attn::Params::of;
    let _: fn(&ops::Case) -> Vec<Range<usize>> = ops::gdn::parts;
    let _ = |ops::gdn::Params { d: _, heads: _, kv_heads: _, n: _, seqs: _, gates: _, snapshots: _, .. }: ops::gdn::Params| ();
    let _: fn(&ops::Case) -> ops::gdn::Params = ops::gdn::Params::of;
    let _: fn(&ops::gdn::Params) -> usize = ops::gdn::Params::state_start;
    {
        use ops::glu::Kind as T;
        let _ = |value: T| match value {
            T::Swiglu | T::Reglu | T::SwigluOai | T::Geglu | T::GegluErf | T::GegluQuick => (),
        };
    }
    let _ = &ops::glu::ALPHA;
    let _ = &ops::glu::LIMIT;
    let _ = |ops::glu::Params { kind: _, swapped: _, .. }: ops::glu::Params| ();
    let _: fn(&ops::Case) -> ops::glu::Params = ops::glu::Params::of;
    let _: fn(&ops::Case) -> f32 = ops::l2_norm::epsilon;
    let _ = &ops::moe_route::MIN_SUM;
    {
        use ops::moe_route::Gating as T;
        let _ = |value: T| match value {
            T::Softmax | T::Sigmoid | T::LateSoftmax | T::SqrtSoftplus => (),
        };
    }
    let _ = |ops::moe_route::Params { used: _, gating: _, normalize: _, scale: _, .. }: ops::moe_route::Params| ();
    let _: fn(&ops::Case) -> ops::moe_route::Params = ops::moe_route::Params::of;
    let _ = |ops::mul_mat::Params { f32_precision: _, .. }: ops::mul_mat::Params| ();
    let _: fn(&ops::Case) -> ops::mul_mat::Params = ops::mul_mat::Params::of;
    let _: fn(&ops::Layout, &ops::Layout, usize) -> usize = ops::mul_mat::weight_matrix;
    let _: fn(&ops::Case) -> bool = ops::mul_mat_id::is_offloaded;
    let _: fn(&ops::Case) -> f32 = ops::rms_norm::epsilon;
    {
        use ops::rope::Mode as T;
        let _ = |value: T| match value {
            T::Normal | T::Neox | T::Sections | T::Interleaved | T::Vision => (),
        };
    }
    let _ = |ops::rope::Params {
                 dims: _,
                 mode: _,
                 sections: _,
                 original_context: _,
                 freq_base: _,
                 freq_scale: _,
                 ext_factor: _,
                 attn_factor: _,
                 beta_fast: _,
                 beta_slow: _,
                 ..
             }: ops::rope::Params| ();
    let _: fn(&ops::Case) -> ops::rope::Params = ops::rope::Params::of;
    let _: fn(&ops::rope::Params) -> bool = ops::rope::Params::has_sections;
    let _ = |ops::soft_max::Params { scale: _, max_bias: _, .. }: ops::soft_max::Params| ();
    let _: fn(&ops::Case) -> ops::soft_max::Params = ops::soft_max::Params::of;
    let _: fn(&ops::Case) -> bool = ops::ssm_conv::has_silu;
    let _: fn(&ops::Case) -> Vec<Range<usize>> = ops::ssm_scan::parts;
    let _ = |ops::ssm_scan::Params {
                 is_mamba2: _,
                 d: _,
                 channels: _,
                 heads: _,
                 groups: _,
                 n: _,
                 seqs: _,
                 slots: _,
                 snapshots: _,
                 ..
             }: ops::ssm_scan::Params| ();
    let _: fn(&ops::Case) -> ops::ssm_scan::Params = ops::ssm_scan::Params::of;
    let _: fn(&ops::ssm_scan::Params) -> usize = ops::ssm_scan::Params::state_start;
    {
        use ops::Op as T;
        let _ = |value: T| {
            matches!(
                value,
                T::MulMat
                    | T::MulMatId
                    | T::FlashAttn
                    | T::Gdn
                    | T::SsmScan
                    | T::SsmConv
                    | T::MoeRoute
                    | T::MoeFfn
                    | T::RmsNorm
                    | T::L2Norm
                    | T::SoftMax
                    | T::Rope
                    | T::Glu
                    | T::GetRows
                    | T::SetRows
                    | T::Copy
                    | T::Elementwise
            )
        };
    }
    let _ = ops::Op::all;
    let _: fn(ops::Op) -> &'static str = ops::Op::name;
    let _: fn(ops::Op) -> &'static [ops::Key] = ops::Op::keys;
    let _: fn(ops::Op, &str) -> Result<&'static ops::Key, ops::UnknownName> = ops::Op::key;
}

pub fn reference() {
    let _: fn(ops::DType, &[u8]) -> Vec<f64> = reference::decode;
    {
        use reference::Cause as T;
        let _ = |value: T| {
            matches!(
                value,
                T::F16Overflow
                    | T::F16Clamp
                    | T::BlockSumOverflow
                    | T::F16Underflow
                    | T::F16Stall
                    | T::LowPrecision
                    | T::UnwrittenOutput
                    | T::Unknown
            )
        };
    }
    {
        use reference::Check as T;
        let _ = |value: T| matches!(value, T::Element | T::Row | T::Column | T::Tile | T::Whole | T::Gain | T::Loss);
    }
    let _ =
        |reference::Element { tensor: _, round: _, index: _, got: _, want: _, allowed: _, .. }: reference::Element| ();
    let _ = |reference::Judgement {
                 ruling: _,
                 class: _,
                 check: _,
                 error: _,
                 limit: _,
                 nmse: _,
                 worst: _,
                 extent: _,
                 pattern: _,
                 ..
             }: reference::Judgement| ();
    {
        use reference::Pattern as T;
        let _ = |value: T| matches!(value, T::Gain(_) | T::OneHead(_) | T::Tail { .. } | T::PastIndex { .. });
    }
    let _: fn(&reference::Pattern) -> &'static str = reference::Pattern::name;
    {
        use reference::Ruling as T;
        let _ = |value: T| match value {
            T::Pass | T::Hazard(_) | T::Fail(_) => (),
        };
    }
    {
        use reference::Class as T;
        let _ = |value: T| {
            matches!(
                value,
                T::F32 | T::F16Operands | T::Bf16Operands | T::Q8Activations | T::F16Accumulator | T::Fp4Activations
            )
        };
    }
    let _ = reference::Class::LOOSEST;
    let _: Option<reference::Reference> = None;
    let _: fn(&ops::Problem) -> reference::Reference = reference::Reference::new;
    let _: fn(&reference::Reference) -> Vec<Vec<f64>> = reference::Reference::values;
    let _: fn(&reference::Reference) -> f64 = reference::Reference::largest_intermediate;
}

pub fn backends() {
    let _ = |backends::Planted { target: _, op: _, name: _, kind: _, .. }: backends::Planted| ();
    let _: fn() -> (backends::Target, Vec<backends::Planted>) = backends::Planted::all;
    let _: fn(&backends::Planted, &ops::Problem) -> bool = backends::Planted::applies;
    let _ = |backends::Answer { outputs: _, damage: _ }: backends::Answer| ();
    let _ = |backends::Damage { tensor: _, part: _, bytes: _ }: backends::Damage| ();
    let _ = &backends::GUARD_BYTES;
    {
        use backends::Part as T;
        let _ = |value: T| match value {
            T::Before | T::Tensor | T::After => (),
        };
    }
    let _: fn(backends::Part, usize) -> Range<usize> = backends::Part::range;
    let _ = backends::execute;
    let _: Option<backends::Codec> = None;
    let _: fn(&backends::Codec, u16) -> Option<ops::DType> = backends::Codec::foreign_type;
    let _: fn(&backends::Codec, ops::DType, usize, &[u8]) -> Result<(Vec<u8>, Vec<u8>), String> =
        backends::Codec::encode;
    let _ = |backends::Discovery { targets: _, warnings: _, library: _ }: backends::Discovery| ();
    {
        use backends::Family as T;
        let _ = |value: T| matches!(value, T::Cpu | T::Vulkan | T::OpenCl | T::Cuda | T::Ggml);
    }
    let _ = backends::Family::ALL;
    let _: fn(backends::Family, Option<&Path>) -> Result<backends::Discovery, String> = backends::Family::discover;
    let _ = |backends::Features { f16: _, subgroups: _, integer_dot: _, .. }: backends::Features| ();
    let _ = |backends::Hardware { memory_bytes: _, features: _, is_software: _, .. }: backends::Hardware| ();
    let _ = |backends::Library { version: _, commit: _, files: _, .. }: backends::Library| ();
    let _ = |backends::Target {
                 device: _,
                 description: _,
                 driver: _,
                 hardware: _,
                 is_variant: _,
                 build_features: _,
                 ..
             }: backends::Target| ();
    let _: fn(&backends::Target) -> backends::Family = backends::Target::family;
    let _: fn(&backends::Target) -> String = backends::Target::name;
    let _: fn(&backends::Target) -> Result<backends::Codec, String> = backends::Target::codec;
    let _ = backends::Target::open;
    let _: Option<backends::Witnessed> = None;
    let _ = backends::Witnessed::new;
    let _: fn(&mut backends::Witnessed, &ops::Problem) -> Result<backends::Answer, backends::Refusal> =
        backends::Witnessed::execute;
    {
        use backends::Refusal as T;
        let _ = |value: T| match value {
            T::Unsupported(_) | T::Skipped(_) | T::Failed(_) => (),
        };
    }
}

pub fn reports() {
    let _ = |reports::diff::Difference { what: _, a: _, b: _, is_decisive: _, .. }: reports::diff::Difference| ();
    let _: fn(&reports::Report, &reports::Report) -> Vec<reports::diff::Difference> = reports::diff::differences;
    {
        use reports::diff::Turn as T;
        let _ = |value: T| {
            matches!(
                value,
                T::Broke
                    | T::NoLongerTested
                    | T::LostPrecision
                    | T::Changed
                    | T::NewCase
                    | T::Fixed
                    | T::GainedPrecision
                    | T::NewlyTested
            )
        };
    }
    let _ = |reports::diff::Shift {
                 turn: _,
                 regression: _,
                 target: _,
                 op: _,
                 from: _,
                 to: _,
                 case: _,
                 boundaries: _,
                 cases: _,
                 ..
             }: reports::diff::Shift| ();
    {
        use reports::diff::Strictness as T;
        let _ = |value: T| match value {
            T::Fail | T::Hazard | T::Precision => (),
        };
    }
    let _ = |reports::diff::Diff { format: _, compared: _, untested: _, shifts: _, differences: _, .. }: reports::diff::Diff| ();
    let _: fn(
        &reports::Report,
        &reports::Report,
        &[(String, String)],
        reports::diff::Strictness,
    ) -> Result<reports::diff::Diff, String> = reports::diff::Diff::new;
    let _: fn(&reports::diff::Diff) -> reports::Outcome = reports::diff::Diff::outcome;
    let _: fn(&reports::Report) -> String = reports::html::report;
    let _: fn(&[(&str, &str, &reports::Report)]) -> String = reports::html::index;
    let _: fn(&reports::Report) -> String = reports::junit::report;
    let _: fn(&reports::Report) -> String = reports::markdown::report;
    let _: fn(&[(String, reports::Report)]) -> String = reports::markdown::matrix;
    let _: fn(&reports::diff::Diff) -> String = reports::terminal::diff;
    let _: fn(usize, &str) -> String = reports::terminal::count;
    let _: fn(&str) -> String = reports::terminal::plain;
    let _: fn(&reports::Report) -> String = reports::terminal::report;
    let _: fn(&reports::Report) -> String = reports::terminal::setting;
    let _: fn(&[(String, reports::Report)]) -> String = reports::terminal::matrix;
    let _: fn(&[reports::Target]) -> String = reports::terminal::targets;
    let _: Option<reports::Baseline> = None;
    let _: fn(&reports::Baseline, &mut reports::Report, reports::Leniency) = reports::Baseline::check;
    let _: fn(&str, &str) -> Result<reports::Baseline, reports::FileError> = reports::Baseline::parse;
    let _: fn(&[reports::Report]) -> String = reports::Baseline::describe;
    let _: fn(&Path) -> Result<reports::Baseline, reports::FileError> = reports::Baseline::open;
    {
        use reports::Leniency as T;
        let _ = |value: T| match value {
            T::Strict | T::AllowFixed => (),
        };
    }
    let _ = |reports::Boundary {
                 target: _,
                 key: _,
                 last: _,
                 first: _,
                 from: _,
                 to: _,
                 from_class: _,
                 to_class: _,
                 from_cause: _,
                 to_cause: _,
                 case: _,
                 ..
             }: reports::Boundary| ();
    let _ = |reports::CaseResult {
                 target: _,
                 case: _,
                 op: _,
                 node: _,
                 verdict: _,
                 cause: _,
                 class: _,
                 measurement: _,
                 detail: _,
                 pattern: _,
                 after: _,
                 note: _,
                 worst: _,
                 stderr: _,
                 ..
             }: reports::CaseResult| ();
    let _ = reports::CaseResult::INTERRUPTED;
    let _ = reports::CaseResult::HISTORY;
    let _: fn(&str, &str, reports::Verdict) -> reports::CaseResult = reports::CaseResult::new;
    let _ = reports::CaseResult::name;
    let _: fn(&reports::CaseResult) -> bool = reports::CaseResult::is_pending;
    {
        use reports::Change as T;
        let _ = |value: T| match value {
            T::New | T::Changed | T::Untested | T::Fixed => (),
        };
    }
    let _ = |reports::Control { target: _, verdict: _, .. }: reports::Control| ();
    let _ =
        |reports::Deviation { change: _, target: _, op: _, text: _, allowed: _, cases: _, .. }: reports::Deviation| ();
    let _ = |reports::Element { tensor: _, round: _, index: _, got: _, want: _, allowed: _, .. }: reports::Element| ();
    let _ = |reports::ErrorMap { case: _, tensor: _, shape: _, lines: _, .. }: reports::ErrorMap| ();
    let _ = &reports::FORMAT;
    let _ = |reports::Finding {
                 smallest: _,
                 cases: _,
                 conditions: _,
                 boundaries: _,
                 experiments: _,
                 control: _,
                 out_of_time: _,
                 dump: _,
                 bundle: _,
                 workarounds: _,
                 map: _,
                 upstream: _,
                 baseline: _,
                 reproduce: _,
                 ..
             }: reports::Finding| ();
    let _: fn(reports::CaseResult, Vec<String>, String) -> reports::Finding = reports::Finding::new;
    let _ = |reports::Library { path: _, version: _, commit: _, files: _, .. }: reports::Library| ();
    let _ = |reports::Machine {
                 os: _,
                 kernel: _,
                 arch: _,
                 cpu: _,
                 threads: _,
                 memory_bytes: _,
                 cpu_features: _,
                 kernel_drivers: _,
                 environment: _,
                 ..
             }: reports::Machine| ();
    let _ = |reports::Measurement { check: _, error: _, limit: _, nmse: _, .. }: reports::Measurement| ();
    let _ = |reports::Node { name: _, weight: _, layer: _, graph: _, headroom: _, .. }: reports::Node| ();
    let _ = |reports::Omitted { target: _, op: _, verdict: _, types: _, .. }: reports::Omitted| ();
    let _ = |reports::Pattern { kind: _, text: _, .. }: reports::Pattern| ();
    let _ = |reports::Plan {
                 named: _,
                 ops: _,
                 types: _,
                 backends: _,
                 all_variants: _,
                 repeat: _,
                 shard: _,
                 cases: _,
                 total: _,
                 digest: _,
                 ..
             }: reports::Plan| ();
    let _ = |reports::Precision { target: _, op: _, types: _, classes: _, .. }: reports::Precision| ();
    let _ = |reports::Report {
                 format: _,
                 version: _,
                 date: _,
                 suite: _,
                 seed: _,
                 require: _,
                 fail_on: _,
                 complete: _,
                 untested: _,
                 warnings: _,
                 plan: _,
                 machine: _,
                 library: _,
                 targets: _,
                 findings: _,
                 deviations: _,
                 trace: _,
                 diagnosis: _,
                 boundaries: _,
                 precision: _,
                 omitted: _,
                 results: _,
                 ..
             }: reports::Report| ();
    let _: fn(&mut reports::Report) = reports::Report::drop_baseline;
    let _: fn(&mut reports::Report) = reports::Report::compact;
    let _: fn(&reports::Report) -> Option<&'static str> = reports::Report::lacks_results;
    let _: fn(&reports::Report) -> Option<&str> = reports::Report::gap;
    let _: fn(&reports::Report) -> reports::Outcome = reports::Report::outcome;
    let _: fn(&mut reports::Report) = reports::Report::rank_findings;
    let _: fn(&mut reports::Report) = reports::Report::summarize_precision;
    let _: fn(&Path) -> Result<reports::Report, reports::FileError> = reports::Report::open;
    let _: fn(&str, &str) -> Result<reports::Report, reports::FileError> = reports::Report::parse;
    let _ = |reports::Shard { index: _, count: _, .. }: reports::Shard| ();
    let _ = |reports::Target {
                 name: _,
                 description: _,
                 driver: _,
                 system_driver: _,
                 software: _,
                 variant: _,
                 memory_bytes: _,
                 features: _,
                 build_features: _,
                 ..
             }: reports::Target| ();
    let _ = |reports::Trace { watch: _, graphs: _, tokens: _, judged: _, unjudged: _, first_non_finite: _, .. }: reports::Trace| ();
    let _ = |reports::Unjudged { op: _, reason: _, nodes: _, .. }: reports::Unjudged| ();
    {
        use reports::Verdict as T;
        let _ = |value: T| match value {
            T::Pass | T::Fail | T::Crash | T::Timeout | T::Flaky | T::Hazard | T::Unsupported | T::Skipped => (),
        };
    }
    let _ = reports::Verdict::ALL;
    let _: fn(reports::Verdict) -> bool = reports::Verdict::is_tested;
    let _: fn(reports::Verdict) -> bool = reports::Verdict::is_finding;
    let _: fn(Vec<(String, reports::Report)>) -> Result<reports::Report, String> = reports::merge;
    {
        use reports::Outcome as T;
        let _ = |value: T| match value {
            T::Clean | T::Findings | T::Untested => (),
        };
    }
    let _: Option<reports::Destination> = None;
    let _ = reports::Destination::new;
    let _: fn(&reports::Destination) -> bool = reports::Destination::is_stdout;
    let _: fn(&reports::Destination) -> Option<&Path> = reports::Destination::file;
    let _ = reports::Destination::write;
    let _: Option<reports::FileError> = None;
    let _: fn(&reports::FileError) -> bool = reports::FileError::is_other_json;
    let _: Option<reports::Journal> = None;
    let _: fn(&Path) -> Option<PathBuf> = reports::Journal::latest;
    let _ = reports::Journal::start;
    let _: fn(&reports::Journal) -> &Path = reports::Journal::path;
    let _ = reports::Journal::append;
    let _ = reports::Journal::finish;
    let _: fn(&Path, u64) -> Result<String, reports::FileError> = reports::read_text;
}

pub fn conform() {
    let _: fn() -> ExitCode = conform::main;
}

pub fn generic(case: ops::Case, mut problem: ops::Problem, right: reference::Reference, report: reports::Report) {
    let _: ops::Case = case.recorded([("eps", 1f32)]);
    let _ = ops::UnknownName::new("op", "name", ["known"]);
    let _: Result<(), ()> = problem.encode_foreign(|_: ops::DType, _: usize, _: &[u8]| Ok((Vec::new(), Vec::new())));
    let _: reference::Judgement = right.judge(&[[0u8]]);
    let _: reference::Judgement = right.judge_within(&[[0u8]], reference::Class::F32);
    let _ = reports::to_json(&report);
}
