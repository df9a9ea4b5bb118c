//! The judge of products, against emulated kernels that are right and against ones that are not.

mod support;

use approx::assert_relative_eq;
use conform_ops::{DType, Input, Output, Problem, mul_mat::weight_matrix};
use conform_reference::{Cause, Check, Class, Pattern, Reference, Ruling, decode};
use half::{bf16, f16};
use proptest::prelude::*;
use support::*;

fn truncate(value: f32, bits: u32) -> f32 {
    f32::from_bits(value.to_bits() & (u32::MAX << (24 - bits)))
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operands {
    F32,
    F16,
    F16Flushed,
    Tf32Truncated,
    Bf16,
    Bf16Truncated,
    /// The block length, and whether the step is kept in f16.
    Q8(usize, bool),
    Fp4,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Sum {
    F32,
    F32Truncated,
    F16,
    F16Clamped,
    /// Parts of this length in f16, added in f32.
    F16Split(usize),
}

fn round_weight(operands: Operands, value: f32) -> f32 {
    match operands {
        Operands::F16Flushed if value.abs() < f16::MIN_POSITIVE.to_f32() => 0.0,
        Operands::F16 | Operands::F16Flushed => to_f16(value),
        Operands::Tf32Truncated => truncate(value, 11),
        Operands::Bf16 => bf16::from_f32(value).to_f32(),
        Operands::Bf16Truncated => truncate(value, 8),
        Operands::F32 | Operands::Q8(..) | Operands::Fp4 => value,
    }
}

fn round_activations(operands: Operands, values: &mut [f32]) {
    let largest = |block: &[f32]| block.iter().fold(f32::MIN_POSITIVE * 256.0, |largest, x| x.abs().max(largest));
    match operands {
        Operands::Q8(len, in_f16) => values.chunks_mut(len).for_each(|block| {
            let step = largest(block) / 127.0;
            block.iter_mut().for_each(|x| *x = (*x / step).round() * if in_f16 { to_f16(step) } else { step });
        }),
        Operands::Fp4 => values.chunks_mut(32).for_each(|block| {
            let scale = (largest(block).log2().floor() - 2.0).exp2();
            let grid = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0].map(|point: f32| point * scale);
            let nearest = |x: f32| grid.into_iter().min_by(|a, b| (a - x).abs().total_cmp(&(b - x).abs())).unwrap();
            block.iter_mut().for_each(|x| *x = nearest(x.abs()).copysign(*x));
        }),
        _ => values.iter_mut().for_each(|x| *x = round_weight(operands, *x)),
    }
}

fn dot(sum: Sum, w: &[f32], x: &[f32]) -> f32 {
    let terms = w.iter().zip(x).filter(|(_, x)| **x != 0.0);
    match sum {
        Sum::F32 => terms.fold(0.0, |total, (w, x)| total + w * x),
        Sum::F32Truncated => terms.fold(0.0, |total, (w, x)| {
            f64::from_bits((f64::from(total) + f64::from(*w) * f64::from(*x)).to_bits() & (u64::MAX << 29)) as f32
        }),
        Sum::F16 => terms.fold(0.0, |total, (w, x)| to_f16(total + to_f16(w * x))),
        Sum::F16Clamped => terms.fold(0.0, |total, (w, x)| to_f16((total + w * x).clamp(-65504.0, 65504.0))),
        Sum::F16Split(len) => w.chunks(len).zip(x.chunks(len)).map(|(w, x)| dot(Sum::F16, w, x)).sum(),
    }
}

/// A plain kernel with the given shortcuts.
fn kernel(problem: &Problem, operands: Operands, sum: Sum) -> Vec<f32> {
    let (w, x) = (&problem.inputs[0], &problem.inputs[1]);
    let (m, n) = (w.layout.shape[1], x.layout.shape[1]);
    let mut weights = rows(w, 0);
    weights.iter_mut().flatten().for_each(|value| *value = round_weight(operands, *value));
    let mut out = Vec::new();
    for round in 0..problem.rounds() {
        for (token, mut values) in rows(x, round).into_iter().enumerate() {
            round_activations(operands, &mut values);
            let first = weight_matrix(&w.layout, &x.layout, token / n) * m;
            out.extend(weights[first..first + m].iter().map(|row| dot(sum, row, &values)));
        }
    }
    out
}

fn ruling(id: &str, operands: Operands, sum: Sum) -> (Ruling, Option<Class>) {
    let problem = problem(&format!("mul_mat/{id}"), 0);
    let judgement = judge(&problem, &kernel(&problem, operands, sum));
    (judgement.ruling, judgement.class)
}

#[test]
fn a_product_worked_by_hand() {
    let mut problem = problem("mul_mat/m=2,n=1,k=2,batch=2,broadcast=2", 0);
    let values: [&[f32]; 2] = [&[1., 2., 3., 4., 5., 6., 7., 8.], &[1., 0., 0., 1., 1., 1., 2., -1.]];
    for (input, values) in problem.inputs.iter_mut().zip(values) {
        *input = Input::new(&input.name, input.layout, vec![bytes(values)]);
    }
    assert_relative_eq!(Reference::new(&problem).values()[0][..], [1., 3., 2., 4., 11., 15., 4., 6.][..]);
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_legitimate_kernel_is_accused(
        dtype in prop::sample::select(&DType::WEIGHTS[..]),
        (m, n, size) in (prop::sample::select(&[1, 2, 5, 33][..]), prop::sample::select(&[1, 3, 17][..]), 0..12u32),
        data in prop::sample::select(&["exact", "normal", "outliers"][..]),
        operands in prop::sample::select(&[
            Operands::F32, Operands::F16, Operands::F16Flushed, Operands::Tf32Truncated, Operands::Bf16,
            Operands::Bf16Truncated, Operands::Q8(32, true), Operands::Q8(256, false), Operands::Q8(1 << 20, false),
            Operands::Fp4,
        ][..]),
        sum in prop::sample::select(&[Sum::F32, Sum::F32Truncated, Sum::F16, Sum::F16Split(256)][..]),
        seed: u64,
    ) {
        let in_f32 = matches!(sum, Sum::F32 | Sum::F32Truncated);
        let eleven_bits = matches!(operands, Operands::F32 | Operands::F16 | Operands::F16Flushed | Operands::Tf32Truncated);
        let dtype = match operands {
            Operands::Fp4 => [DType::MXFP4, DType::NVFP4][seed as usize % 2],
            _ if dtype == DType::F32 && !(in_f32 && eleven_bits) => DType::F16,
            _ => dtype,
        };
        let k = ((1usize << size) + seed as usize % 3).next_multiple_of(dtype.block_len());
        let prec = if in_f32 { "f32" } else { "default" };
        let problem = problem(&format!("mul_mat/type={dtype},m={m},n={n},k={k},prec={prec},data={data}"), seed);
        let judgement = judge(&problem, &kernel(&problem, operands, sum));
        // One step for a whole row does lose the small values beside an outlier, but that is no `fail`.
        let may_lose = data == "outliers" && operands == Operands::Q8(1 << 20, false);
        let accepted = judgement.ruling == Ruling::Pass || (may_lose && matches!(judgement.ruling, Ruling::Hazard(_)));
        prop_assert!(accepted, "{}: {:?}", problem.case, judgement);
    }
}

#[test]
fn the_class_is_the_arithmetic_that_was_used() {
    for (operands, sum, class) in [
        (Operands::F32, Sum::F32, Class::F32),
        (Operands::F16, Sum::F32, Class::F16Operands),
        (Operands::Bf16, Sum::F32, Class::Bf16Operands),
        (Operands::Q8(32, true), Sum::F32, Class::Q8Activations),
        (Operands::F16, Sum::F16, Class::F16Accumulator),
    ] {
        // No kernel quantizes activations for float weights, so that noise is put down to the accumulator there.
        for dtype in ["q8_0", "q4_K", "f16"].into_iter().take(if class == Class::Q8Activations { 2 } else { 3 }) {
            let id = format!("type={dtype},m=64,n=9,k=1024");
            assert_eq!(ruling(&id, operands, sum), (Ruling::Pass, Some(class)), "{id}");
        }
    }
    assert_eq!(ruling("type=mxfp4,n=9", Operands::Fp4, Sum::F32), (Ruling::Pass, Some(Class::Fp4Activations)));
}

#[test]
fn precision_below_the_contract_fails() {
    let low = |class| (Ruling::Fail(Cause::LowPrecision), Some(class));
    assert_eq!(ruling("type=f32,n=9,k=1024", Operands::Bf16, Sum::F32), low(Class::Bf16Operands));
    assert_eq!(ruling("type=f32,n=9,k=1024", Operands::F16, Sum::F16), low(Class::F16Accumulator));
    assert_eq!(ruling("type=q4_0,n=9,k=2048,prec=f32,data=exact", Operands::F16, Sum::F16), low(Class::F16Accumulator));
    assert_eq!(ruling("type=q4_0,n=9", Operands::Fp4, Sum::F32).0, Ruling::Fail(Cause::Unknown));
}

/// Every bit of a block in turn, the low bit of each weight among them, is flipped in each block.
#[test]
fn on_exact_data_every_bit_of_every_block_matters() {
    for dtype in DType::WEIGHTS {
        let problem = problem(&format!("mul_mat/type={dtype},m=4,n=8,k=256,data=exact"), 0);
        let reference = Reference::new(&problem);
        let weights = |problem: &Problem| decode(dtype, problem.inputs[0].bytes(0));
        let first = match dtype {
            // The lowest bits of an f32 are lost in f32 sums, and the contract lets a kernel drop 13 of them.
            DType::F32 => 8,
            // These bits change the scale by under 2%, and correct CUDA kernels lose 0.8% on these types.
            DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S | DType::IQ3_XXS => 5,
            _ => 0,
        };
        for bit in first..8 * dtype.block_bytes() {
            let flip =
                |bytes: &mut [u8]| bytes.chunks_mut(dtype.block_bytes()).for_each(|b| b[bit / 8] ^= 1 << (bit % 8));
            let wrong = tampered(&problem, 0, flip);
            if weights(&wrong) != weights(&problem) {
                let judgement = reference.judge(&[bytes(&kernel(&wrong, Operands::F32, Sum::F32))]);
                assert!(matches!(judgement.ruling, Ruling::Fail(_)), "{dtype}, bit {bit}: {judgement:?}");
            }
        }
    }
}

#[test]
fn a_low_bit_fails_at_real_sizes_under_the_noisiest_arithmetic() {
    for dtype in DType::WEIGHTS.into_iter().filter(|dtype| dtype.is_quantized()) {
        // A byte in which each of these types has codes.
        let at = match dtype {
            DType::Q3_K => 40,
            DType::Q5_K => 50,
            DType::IQ2_XXS => 18,
            _ => 16,
        };
        for n in [1, 33] {
            let problem = problem(&format!("mul_mat/type={dtype},m=8,n={n},k=4096,data=exact"), 0);
            let flip = if dtype == DType::TQ1_0 { 4 } else { 1 };
            let wrong =
                tampered(&problem, 0, |bytes| bytes.chunks_mut(dtype.block_bytes()).for_each(|b| b[at] ^= flip));
            let judgement = judge(&problem, &kernel(&wrong, Operands::Q8(32, true), Sum::F16));
            assert!(matches!(judgement.ruling, Ruling::Fail(_)), "{}: {judgement:?}", problem.case);
        }
    }
}

#[test]
fn small_and_local_faults_fail() {
    let faulty = |id: &str, fault: &dyn Fn(usize, f32) -> f32| {
        let problem = problem(&format!("mul_mat/type=q4_K,m=64,n=32,k=1024,{id}"), 0);
        let values: Vec<f32> = right(&problem).into_iter().enumerate().map(|(at, value)| fault(at, value)).collect();
        let judgement = judge(&problem, &values);
        assert!(matches!(judgement.ruling, Ruling::Fail(_)) && judgement.error > judgement.limit, "{judgement:?}");
        judgement
    };
    let scaled = faulty("data=exact", &|_, value| value * 1.001);
    assert!(matches!(scaled.pattern, Some(Pattern::Gain(gain)) if (gain - 1.001).abs() < 1e-6));
    let late = faulty("data=normal", &|at, value| if at / 64 >= 13 { -value } else { value });
    assert_eq!(late.pattern, Some(Pattern::PastIndex { axis: "token", first: 13 }));
    assert_eq!(faulty("data=normal", &|_, value| value * 1.02).check, Check::Gain);
    let jitter = |at: usize| if at.count_ones().is_multiple_of(2) { 0.55 } else { -0.55 };
    assert_eq!(
        faulty("data=normal", &|at, value| value + if at / 64 == 5 { jitter(at) } else { 0.0 }).check,
        Check::Row
    );

    let tail = faulty("data=normal", &|at, value| if at % 64 >= 60 { f32::NAN } else { value });
    assert_eq!(tail.extent.as_deref(), Some("128 of 2048 values of out are wrong, row 60 to 63 of 64"));
    assert_eq!(tail.pattern, Some(Pattern::Tail { axis: "row", count: 4 }));
    let unwritten = faulty("data=normal", &|at, value| if at == 70 { f32::from_bits(Output::POISON) } else { value });
    assert_eq!((unwritten.ruling, unwritten.worst.index), (Ruling::Fail(Cause::UnwrittenOutput), [6, 1, 0, 0]));
}

#[test]
fn losing_the_result_to_the_range_of_f16_is_a_hazard_with_its_cause() {
    for (id, sum, cause) in [
        ("k=1024,mag=10,data=positive", Sum::F16, Cause::F16Overflow),
        ("k=1024,mag=17", Sum::F32, Cause::F16Overflow),
        ("k=1024,mag=10,data=positive", Sum::F16Clamped, Cause::F16Clamp),
        ("k=1024,mag=-24", Sum::F32, Cause::F16Underflow),
        ("k=16384,data=positive", Sum::F16, Cause::F16Stall),
    ] {
        let id = format!("type=f16,m=16,n=3,{id}");
        assert_eq!(ruling(&id, Operands::F16, sum).0, Ruling::Hazard(cause), "{id}");
        assert_eq!(ruling(&id, Operands::F32, Sum::F32), (Ruling::Pass, Some(Class::F32)), "{id}");
    }
}

#[test]
fn infinity_where_nothing_can_overflow_is_no_hazard() {
    let problem = problem("mul_mat/type=f16,m=16,n=3", 0);
    for garbage in [f32::INFINITY, 65504.0] {
        assert_eq!(judge(&problem, &[garbage; 48]).ruling, Ruling::Fail(Cause::Unknown));
    }
}
