//! Plugs another engine's kernel in as a backend, and judges it on the cases of `standard` that it takes.
//!
//! Run it with `cargo run --release --example own_backend`. It needs only the three library crates. The kernel runs in
//! this process, so a crash ends the program.

use std::process::ExitCode;

use conform_backends::{Backend, Launch, Part, Refusal, execute};
use conform_ops::{DType, Op, Problem, Suite};
use conform_reference::{Reference, Ruling};

/// The engine's kernel: `out[token][row] = w[row] . x[token]`, for rows of `k` values.
type Kernel = fn(w: &[f32], x: &[f32], k: usize, out: &mut [f32]);

fn product(w: &[f32], x: &[f32], k: usize, out: &mut [f32]) {
    let pairs = x.chunks(k).flat_map(|token| w.chunks(k).map(move |row| (row, token)));
    for (out, (row, token)) in out.iter_mut().zip(pairs) {
        *out = row.iter().zip(token).map(|(w, x)| w * x).sum();
    }
}

struct Engine(Kernel);

/// One problem's memory: each tensor between two guard zones, the inputs first.
struct Slots<'a> {
    kernel: Kernel,
    problem: &'a Problem,
    /// Each slot's bytes, and the size of its tensor.
    slots: Vec<(Vec<u8>, usize)>,
}

impl Backend for Engine {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        let layouts = || problem.inputs.iter().map(|input| input.layout).chain([problem.outputs[0].layout]);
        let is_plain = layouts().all(|one| one.dtype == DType::F32 && one.is_contiguous() && one.shape[2..] == [1, 1]);
        if problem.case.op() != Op::MulMat || problem.inputs.len() != 2 || !is_plain {
            return Err(Refusal::Unsupported("the engine multiplies two plain f32 matrices".to_owned()));
        }
        let slots = layouts().map(|layout| (vec![0; Part::After.range(layout.bytes()).end], layout.bytes())).collect();
        Ok(Box::new(Slots { kernel: self.0, problem, slots }))
    }
}

impl Slots<'_> {
    fn part(&mut self, slot: usize, part: Part) -> &mut [u8] {
        let (bytes, size) = &mut self.slots[slot];
        &mut bytes[part.range(*size)]
    }
}

impl Launch for Slots<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.part(slot, part).copy_from_slice(bytes);
        Ok(())
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        // A device would be given pointers into the slots, so that a stray write lands in a guard zone.
        let floats = |bytes: &[u8]| bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
        let [w, x, mut out]: [Vec<f32>; 3] = [0, 1, 2].map(|slot| floats(self.part(slot, Part::Tensor)));
        (self.kernel)(&w, &x, self.problem.inputs[0].layout.shape[0], &mut out);
        self.write(2, Part::Tensor, &out.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(Some(self.part(slot, part).to_vec()))
    }
}

/// How many cases ran, and how many of them went wrong.
fn check(kernel: Kernel, suite: Suite) -> (usize, usize) {
    let (mut ran, mut wrong) = (0, 0);
    for case in suite.cases(Op::MulMat).into_iter().filter(|case| case.types() == [DType::F32]) {
        let problem = case.generate(0);
        let Ok(answer) = execute(&mut Engine(kernel), &problem) else { continue };
        let judgement = Reference::new(&problem).judge(&answer.outputs);
        ran += 1;
        if judgement.ruling != Ruling::Pass || !answer.damage.is_empty() {
            println!("{case}: {:?}, worst {:?}, damage {:?}", judgement.ruling, judgement.worst, answer.damage);
            wrong += 1;
        }
    }
    (ran, wrong)
}

fn main() -> ExitCode {
    let (ran, wrong) = check(product, Suite::Standard);
    println!("{wrong} of {ran} cases went wrong");
    ExitCode::from(if ran == 0 { 125 } else { u8::from(wrong > 0) })
}

#[test]
fn the_kernel_passes_and_one_that_skips_its_last_output_does_not() {
    let (ran, wrong) = check(product, Suite::Smoke);
    assert!(ran > 0 && wrong == 0);
    let hasty: Kernel = |w, x, k, out| product(w, x, k, out.split_last_mut().unwrap().1);
    assert_eq!(check(hasty, Suite::Smoke), (ran, ran));
}
