//! Times our products against those of a llama.cpp build, on the same bytes and the same number of threads.
//!
//! `cargo bench -p conform-backends --bench products -- BUILD [CASE...]`, with `BUILD` as an absolute path.
//!
//! A timing is one `compute`, so it includes quantizing the activations. The targets take turns, which spreads any
//! other load on the machine over all of them, and the best time of each is kept.

use std::{
    error::Error,
    path::Path,
    process::ExitCode,
    time::{Duration, Instant},
};

use conform_backends::{Backend, Family, Launch, Part, Refusal, Target};
use conform_ops::{Case, Problem};

const CASES: [&str; 4] = [
    "mul_mat/type=q8_0,m=4096,n=1,k=4096",
    "mul_mat/type=q8_0,m=4096,n=512,k=4096",
    "mul_mat/type=q4_K,m=4096,n=1,k=4096",
    "mul_mat/type=q4_K,m=4096,n=512,k=4096",
];
const PEERS: [&str; 2] = ["ggml:CPU", "ggml:CPU_REPACK"];

const TURNS: usize = 9;
/// A turn repeats the product for this long, to outlast the threads that the last target left spinning.
const TURN: Duration = Duration::from_millis(150);

fn load<'a>(backend: &'a mut dyn Backend, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
    let mut launch = backend.prepare(problem)?;
    for (slot, input) in problem.inputs.iter().enumerate() {
        launch.write(slot, Part::Tensor, input.bytes(0))?;
    }
    Ok(launch)
}

fn best_of_turn(launch: &mut dyn Launch) -> Result<Duration, Refusal> {
    let (turn, mut best) = (Instant::now(), Duration::MAX);
    while turn.elapsed() < TURN {
        let start = Instant::now();
        launch.compute()?;
        best = best.min(start.elapsed());
    }
    Ok(best)
}

/// Prints the time of each target that takes the case, and the speed of the first over that of each other.
fn compare(targets: &[Target], case: &Case) -> Result<(), Box<dyn Error>> {
    let problem = case.generate(0);
    let mut backends = targets.iter().map(Target::open).collect::<Result<Vec<_>, _>>()?;
    let mut entrants = Vec::new();
    for (target, backend) in targets.iter().zip(&mut backends) {
        match load(backend.as_mut(), &problem) {
            Err(Refusal::Unsupported(_)) if target.family() == Family::Ggml => {}
            launch => entrants.push((target.name(), launch?, Duration::MAX)),
        }
    }
    for _ in 0..TURNS {
        for (_, launch, best) in &mut entrants {
            *best = best_of_turn(launch.as_mut())?.min(*best);
        }
    }
    println!("{case}");
    let ours = entrants[0].2;
    for (index, (name, _, best)) in entrants.iter().enumerate() {
        let ratio = format!("   ours is {:.2}x as fast", best.div_duration_f64(ours));
        println!("  {name:<16} {:9.3} ms{}", 1e3 * best.as_secs_f64(), if index == 0 { "" } else { &ratio });
    }
    Ok(())
}

fn run() -> Result<(), Box<dyn Error>> {
    // Cargo passes `--bench`.
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let (build, ids) = arguments.split_first().ok_or("give the folder of a llama.cpp build, and then any case ids")?;
    let mut targets = Family::Cpu.discover(None)?.targets;
    targets.truncate(1);
    let theirs = Family::Ggml.discover(Some(Path::new(build)))?.targets;
    targets.extend(theirs.into_iter().filter(|target| PEERS.contains(&target.name().as_str())));
    println!("{}, {} threads", targets[0].description, std::thread::available_parallelism()?);
    let ids = if ids.is_empty() { CASES.to_vec() } else { ids.iter().map(String::as_str).collect() };
    ids.into_iter().try_for_each(|id| compare(&targets, &Case::parse(id, &[])?))
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
