//! Do the settings fit the model? A flag is blamed only if the run is another without it.

use conform_reports::{Answer, Diagnosis, Workaround};

use super::{
    Watched,
    reruns::Reruns,
    words,
    workaround::{Controls, Flag, flag},
};
use crate::{
    source::gguf::{Header, Value},
    watch::pass::{End, Program, Recording},
};

const BASE: Flag = flag(&["--rope-freq-base"], "ROPE_FREQ_BASE");
const OVERRIDE: Flag = flag(&["--override-kv"], "OVERRIDE_KV");
const CONTEXT: Flag = flag(&["-c", "--ctx-size"], "CTX_SIZE");
/// People stretch a model's context with these on purpose.
const STRETCHES: [Flag; 8] = [
    flag(&["--rope-scale"], "ROPE_SCALE"),
    flag(&["--rope-freq-scale"], "ROPE_FREQ_SCALE"),
    flag(&["--rope-scaling"], "ROPE_SCALING_TYPE"),
    flag(&["--yarn-orig-ctx"], "YARN_ORIG_CTX"),
    flag(&["--yarn-ext-factor"], "YARN_EXT_FACTOR"),
    flag(&["--yarn-attn-factor"], "YARN_ATTN_FACTOR"),
    flag(&["--yarn-beta-fast"], "YARN_BETA_FAST"),
    flag(&["--yarn-beta-slow"], "YARN_BETA_SLOW"),
];

/// A setting that is not the model's own.
struct Contradiction {
    /// As it was typed.
    given: String,
    /// Such as `rope base`.
    what: String,
    own: String,
    /// Those to take out of the command. With none, only the graphs show it.
    flags: Vec<Flag>,
    /// Whether people do this on purpose, so that only garbage counts against it.
    is_deliberate: bool,
}

/// The keys of the model that has the vocabulary.
struct Model(Header);

impl Model {
    fn of(first: &Recording) -> Option<Model> {
        let headers = first.models.iter().filter_map(|path| Some(Header::open(path).ok()?.1));
        headers.map(Model).find(|model| model.number("context_length").is_some())
    }

    fn get(&self, key: &str) -> Option<&Value> {
        let Value::Text(architecture) = self.0.keys.get("general.architecture")? else { return None };
        self.0.keys.get(&format!("{architecture}.{key}"))
    }

    fn number(&self, key: &str) -> Option<f64> {
        if let Value::Number(number) = self.get(key)? { Some(*number) } else { None }
    }

    fn base(&self, program: &Program, ropes: &[[f32; 2]]) -> Option<Contradiction> {
        let own = self.number("rope.freq_base");
        let (given, flags) = match BASE.values(program).pop() {
            Some(value) if value.parse().is_ok_and(|value: f32| value != 0.0 && value != own.unwrap_or(1e4) as f32) => {
                (format!("--rope-freq-base {value}"), vec![BASE])
            }
            None if OVERRIDE.values(program).is_empty()
                && ropes.iter().all(|[base, _]| Some(*base) != own.map(|own| own as f32)) =>
            {
                own?;
                (format!("rope_freq_base = {}", ropes.first()?[0]), Vec::new())
            }
            _ => return None,
        };
        Some(Contradiction {
            given,
            what: "rope base".to_owned(),
            own: (own.unwrap_or(1e4) as f32).to_string(),
            flags,
            is_deliberate: false,
        })
    }

    fn stretch(&self, program: &Program) -> Option<Contradiction> {
        let given = |flag: &Flag| Some(format!("{} {}", flag.names[0], flag.values(program).pop()?));
        let given =
            Some(STRETCHES.iter().filter_map(given).collect::<Vec<_>>()).filter(|given| !given.is_empty())?.join(" ");
        let own = match (self.get("rope.scaling.type"), self.number("rope.scaling.factor")) {
            (Some(Value::Text(kind)), Some(factor)) => format!("{kind} by {factor}"),
            _ => "none, a scale of 1".to_owned(),
        };
        Some(Contradiction {
            given,
            what: "rope scaling".to_owned(),
            own,
            flags: STRETCHES.to_vec(),
            is_deliberate: true,
        })
    }

    /// `item` is `KEY=TYPE:VALUE`.
    fn overridden(&self, item: &str) -> Option<Contradiction> {
        let (key, typed) = item.split_once('=')?;
        let (kind, value) = typed.split_once(':')?;
        let number = if kind == "bool" { Some(f32::from(value == "true")) } else { value.parse::<f32>().ok() };
        let own = match self.0.keys.get(key) {
            _ if key.starts_with("general.") && key != "general.architecture" => return None,
            Some(Value::Number(own)) if number == Some(*own as f32) => return None,
            Some(Value::Text(own)) if own == value => return None,
            Some(Value::Number(own)) if kind == "bool" => (*own != 0.0).to_string(),
            Some(Value::Number(own)) => (*own as f32).to_string(),
            Some(Value::Text(own)) => own.chars().take(40).collect(),
            _ => "not set".to_owned(),
        };
        let is_deliberate = key.ends_with("context_length");
        Some(Contradiction {
            given: format!("--override-kv {item}"),
            what: key.to_owned(),
            own,
            flags: vec![OVERRIDE],
            is_deliberate,
        })
    }

    /// A context that is too long does no harm until the run gets there. Without rope, no position is too far.
    fn context(&self, program: &Program, first: &Recording) -> Option<Diagnosis> {
        let own = self.number("context_length")? as i32;
        let reached = first.graphs.iter().filter_map(|graph| graph.last_position).max().filter(|last| *last >= own)?;
        let given = CONTEXT.values(program).pop().map_or("the context".to_owned(), |value| format!("-c {value}"));
        let [own_text, reached] = [own, reached].map(|position| words::number(position as usize));
        Some(Diagnosis {
            answer: Answer::Settings,
            summary: format!(
                "{given} lets the run reach position {reached}, and the model was trained on {own_text} tokens"
            ),
            flag: Some(given),
            model_value: Some(own.to_string()),
            workarounds: vec![Workaround { change: format!("-c {own}, with a shorter text"), cured: None }],
            ..Diagnosis::default()
        })
    }
}

impl Contradiction {
    fn summary(&self) -> String {
        format!("{} contradicts the model, whose {} is {}", self.given, self.what, self.own)
    }

    /// Runs the command without it. Gives its diagnosis, or if it does no harm a note.
    fn try_without(&self, reruns: &mut Reruns, controls: &Controls) -> Result<Diagnosis, String> {
        let (change, first, mut invocation) =
            (format!("leave out {}", self.given), reruns.first, reruns.invocation.clone());
        self.flags.iter().for_each(|flag| flag.remove(&mut invocation));
        let can_remove = !self.flags.is_empty() && controls.takes_words;
        let run = can_remove.then(|| reruns.run_command("the model's own settings", &invocation, None, first, 0.5));
        let is_without = |program: &Program| self.flags.iter().all(|flag| flag.values(program).is_empty());
        let run = run.filter(|run| {
            !matches!(run.end, End::Failed(_)) && !run.rows.is_empty() && run.program.as_ref().is_some_and(is_without)
        });
        let mut diagnosis = Diagnosis {
            answer: Answer::Settings,
            summary: self.summary(),
            flag: Some(self.given.clone()),
            model_value: Some(self.own.clone()),
            workarounds: vec![Workaround { change, cured: run.as_ref().map(|run| run.is_finite()) }],
            ..Diagnosis::default()
        };
        let Some(run) = run else {
            return if self.is_deliberate {
                Err(format!("{}; it could not be left out", self.summary()))
            } else {
                Ok(diagnosis)
            };
        };
        let compared = run.compare(first);
        let matters =
            if self.is_deliberate { compared.distances.is_garbled() } else { compared.distances.is_noticeable() };
        let effect = match compared.missing {
            _ if matters => words::effect(&compared.distances),
            1.. if !self.is_deliberate => "the prompt becomes other tokens".to_owned(),
            _ => {
                return Err(format!(
                    "{}, which does little here: without it {}",
                    self.summary(),
                    words::effect(&compared.distances)
                ));
            }
        };
        (diagnosis.repaired, diagnosis.proof) =
            (Some(run.is_finite()), Some(format!("with the model's own value, {effect}")));
        Ok(diagnosis)
    }
}

/// The first setting that spoils the run, and notes on those that do not.
pub(super) fn check(reruns: &mut Reruns, watched: &Watched, controls: &Controls) -> (Option<Diagnosis>, Vec<String>) {
    let (first, traits, mut notes) = (reruns.first, &watched.observed.traits, Vec::new());
    let Some((model, program)) = Model::of(first).zip(first.program.as_ref()) else { return (None, notes) };
    let overrides = OVERRIDE.values(program).join(",");
    let mut overridden: Vec<Contradiction> = overrides.split(',').filter_map(|item| model.overridden(item)).collect();
    // They are left out together, so one that is a mistake speaks for all.
    overridden.sort_by_key(|one| one.is_deliberate);
    let stretch = model.stretch(program);
    let is_stretched = stretch.is_some() || traits.ropes.iter().any(|[_, scale]| *scale != 1.0);
    for contradiction in
        model.base(program, &traits.ropes).into_iter().chain(overridden.into_iter().take(1)).chain(stretch)
    {
        match contradiction.try_without(reruns, controls) {
            Ok(diagnosis) => return (Some(diagnosis), notes),
            Err(note) => notes.push(note),
        }
    }
    (model.context(program, first).filter(|_| !is_stretched), notes)
}
