//! A diagnosis as the few lines that go into an issue.

use crate::{Answer, Diagnosis, facts::Lines};

impl Diagnosis {
    pub(crate) fn is_fault(&self) -> bool {
        !matches!(self.answer, Answer::Sound | Answer::Undecided)
    }

    fn cures(&self) -> Vec<String> {
        let list = |cured: Option<bool>| {
            let own = self.workarounds.iter().filter(|workaround| workaround.cured == cured);
            own.map(|workaround| &workaround.change[..]).collect::<Vec<_>>()
        };
        let (cured, useless, untried) = (list(Some(true)), list(Some(false)), list(None));
        let cured: Vec<String> = cured.iter().map(|change| format!("{change} (tried: cured)")).collect();
        let lines = [
            (!cured.is_empty()).then(|| cured.join("; or ")),
            (!useless.is_empty()).then(|| format!("no help: {}", useless.join("; "))),
            (!untried.is_empty()).then(|| format!("not tried: {}", untried.join("; "))),
        ];
        lines.into_iter().flatten().collect()
    }

    pub(crate) fn lines(&self) -> Lines {
        let word = match self.answer {
            Answer::Sound => "sound",
            Answer::Kernel => "kernel",
            Answer::Fusion => "fusion",
            Answer::Transfer => "transfer",
            Answer::Memory => "memory",
            Answer::Timing => "timing",
            Answer::Model => "model",
            Answer::Settings => "settings",
            Answer::Undecided => "undecided",
        };
        let mut lines = Lines::default();
        lines.add(word, [&self.summary]);
        lines.add("when", (!self.when.is_empty()).then(|| self.when.join("; ")));
        lines.add("proof", &self.proof);
        lines.add("cure", self.cures());
        lines.add("reproduce", &self.reproduce);
        lines.add("also", &self.also);
        lines.add("checked", &self.checked);
        lines.add("next", &self.next);
        lines.add("build", &self.build);
        lines
    }
}
