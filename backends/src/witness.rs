//! Tensors that stay on a device while cases come and go, as a model's weights and caches do.

use conform_ops::Problem;

use crate::{Answer, Backend, Damage, Part, Refusal, execute, execute::difference, slabs::Placed};

/// The first is read back after every case, and all after a large one.
const SIZES: [usize; 3] = [256 << 10, 4 << 20, 4 << 20];
/// A case is large if a tensor has this many bytes, or this many indices in a dimension past the first.
const LARGE_BYTES: usize = 4 << 20;
const LARGE_COUNT: usize = 2048;

/// A backend with resident tensors, which no case has any business changing.
pub struct Witnessed {
    backend: Box<dyn Backend>,
    /// What each witness should hold.
    witnesses: Vec<Vec<u8>>,
}

impl Witnessed {
    /// Places the witnesses. A device that has no room for them goes without.
    pub fn new(mut backend: Box<dyn Backend>) -> Witnessed {
        // No byte is zero, and no two near each other are alike.
        let bytes = |(index, size): (usize, usize)| {
            let period: Vec<u8> = (0..251).map(|at| 1 + ((at + 97 * index) % 251) as u8).collect();
            period.repeat(size.div_ceil(period.len()))[..size].to_vec()
        };
        let all = SIZES.into_iter().enumerate().map(bytes);
        let witnesses = all.take_while(|bytes: &Vec<u8>| backend.place_witness(bytes).is_ok()).collect();
        Witnessed { backend, witnesses }
    }

    /// [`execute`], and then a look at the witnesses.
    pub fn execute(&mut self, problem: &Problem) -> Result<Answer, Refusal> {
        let answer = execute(self.backend.as_mut(), problem)?;
        self.inspect(problem, answer)
    }

    /// The same for a problem with hollow inputs, whose tensors `work` writes and reads. The answer has only damage.
    #[doc(hidden)]
    pub fn execute_in_slabs(
        &mut self,
        problem: &Problem,
        work: impl FnOnce(&mut Placed) -> Result<(), Refusal>,
    ) -> Result<Answer, Refusal> {
        let mut placed = Placed::new(self.backend.as_mut(), problem)?;
        work(&mut placed)?;
        let damage = placed.damage()?;
        self.inspect(problem, Answer { outputs: Vec::new(), damage })
    }

    fn inspect(&mut self, problem: &Problem, mut answer: Answer) -> Result<Answer, Refusal> {
        let inputs = problem.inputs.iter().map(|input| input.layout);
        let is_large = inputs
            .chain(problem.outputs.iter().map(|output| output.layout))
            .any(|layout| layout.bytes() >= LARGE_BYTES || layout.shape[1..].iter().any(|&count| count >= LARGE_COUNT));
        for (index, expected) in self.witnesses.iter().enumerate().take(if is_large { SIZES.len() } else { 1 }) {
            let changed = difference(&self.backend.read_witness(index)?, expected);
            answer.damage.extend(changed.map(|bytes| Damage { tensor: None, part: Part::Tensor, bytes }));
        }
        Ok(answer)
    }
}
