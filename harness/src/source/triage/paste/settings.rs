//! Rewrites whatever states a setting as llama.cpp's flag for it.

use regex::{Captures, Regex};

use crate::source::triage::{flags::short_name, pattern};

/// What llama.cpp's log and bindings, KoboldCpp, Ollama, LM Studio and the web UIs call each setting, in lower case and
/// without marks. `kv` is the type of both keys and values.
const NAMES: [(&str, &str); 12] = [
    ("ub", "nubatch ubatchsize blasbatchsize numbatch evalbatchsize physicalbatchsize"),
    ("b", "nbatch"),
    ("ctx-size", "nctx contextsize contextlength ctxsize numctx kvsize ollamacontextlength"),
    ("fa", "flashattn flashattention ollamaflashattention"),
    ("np", "nseqmax nparallel ollamanumparallel"),
    ("threads", "nthreads numthread numthreads threads"),
    ("ngl", "ngpulayers gpulayers numgpu"),
    ("ts", "tensorsplit"),
    ("ncmoe", "moecpu"),
    ("kv", "cachetype kvcachetype ollamakvcachetype"),
    ("ctk", "kcachequantizationtype llamakcachequantizationtype"),
    ("ctv", "vcachequantizationtype llamavcachequantizationtype"),
];

/// The flag for a setting under another name.
fn of_another_program(name: &str, value: &str) -> Option<String> {
    let name = name.rsplit('.').next()?.replace(['_', '-'], "").to_lowercase();
    let value = value.replace([' ', ']'], "");
    let (flag, value) = match (&name[..], &value[..]) {
        ("quantkv", "0") => ("kv", "f16"),
        ("quantkv", "1") => ("kv", "q8_0"),
        ("quantkv", "2") => ("kv", "q4_0"),
        ("quantkv", value) => ("kv", value),
        ("noflashattention", "True" | "true") => ("fa", "off"),
        // The bindings give ggml's numbers.
        ("typek" | "typev", "8" | "2" | "1") => {
            let dtype =
                [("8", "q8_0"), ("2", "q4_0")].iter().find(|(id, _)| *id == value).map_or("f16", |(_, name)| name);
            (if name == "typek" { "ctk" } else { "ctv" }, dtype)
        }
        (name, value) => (NAMES.iter().find(|(_, names)| names.split(' ').any(|own| own == name))?.0, value),
    };
    match flag {
        "kv" => Some(format!(" --ctk {value} --ctv {value} ")),
        _ => Some(format!(" --{flag} {value} ")),
    }
}

/// Replaces the matches that `rewrite` has something for. The value of one that it has not may be the name of the next.
fn each_in_turn(pattern: &Regex, line: &str, rewrite: impl Fn(&Captures) -> Option<String>) -> String {
    let (mut text, mut done) = (String::new(), 0);
    while let Some(found) = pattern.captures_at(line, done) {
        let (whole, name) = (found.get_match(), found.get(1).expect("it has a name"));
        let (new, end) = rewrite(&found)
            .map_or_else(|| (line[whole.start()..name.end()].to_owned(), name.end()), |new| (new, whole.end()));
        text += &line[done..whole.start()];
        text += &new;
        done = end;
    }
    text + &line[done..]
}

/// A line with each setting that it states in another way written as a flag.
pub(super) fn with_flags(line: &str) -> String {
    let flag = |found: &Captures| match short_name(&found[1].to_lowercase()) {
        Some(name) => format!(" --{name} {} ", &found[2]),
        None => found[0].to_owned(),
    };
    let variables = pattern!(r#"LLAMA_ARG_(\w+)["']?(?:\s*[=:]|\s+value:)\s*["']?([^\s"']+)"#);
    let line = variables.replace_all(line, flag);
    let named =
        pattern!(r#"(?:--|\b)([A-Za-z][\w.-]{3,60})["']?(?:\s*[=:]\s*|\s+)["'\[]?([\w.]+(?:, ?[\d.]+\]|, ?[\d.]+)*)"#);
    let line = each_in_turn(named, &line, |found| {
        // In a sentence, a name and the next word are no setting.
        let is_stated = found[0].starts_with("--") || found[0].contains(['=', ':']);
        of_another_program(&found[1], &found[2]).filter(|_| is_stated)
    });
    let mut line = pattern!(r"^([a-z][a-z_-]{3,})\s*[=:]\s*([\w,./-]+)$").replace_all(&line, flag).into_owned();

    let prose: [(&Regex, &str); 13] = [
        (pattern!(r"(?i)\bwith(?:out)? (?:and|or) with(?:out)? (?:-*fa|-*flash[- _]?att\w+)\b"), " --fa auto "),
        (
            pattern!(
                r"(?i)(?:-*\bfa|-*\bflash[- _]?att\w+)(?: is| both| either)* (?:on|off|enabled|disabled|[01]) ?(?:and|or|/|vs\.?) ?(?:on|off|enabled|disabled|not|[01])\b"
            ),
            " --fa auto ",
        ),
        (
            pattern!(
                r"(?i)\b(?:regardless|independent|irrespective) of (?:-*fa|flash[- ]?att\w+)|(?:-*\bfa|flash[- ]?att\w+) (?:makes no difference|does ?n.t matter|does not matter)"
            ),
            " --fa auto ",
        ),
        (pattern!(r"K \((\w+)\):.*V \((\w+)\):"), " --ctk $1 --ctv $2 "),
        (pattern!(r#"type_([kv])\s*=\s*["']?(\w+)"#), " --ct$1 $2 "),
        (
            pattern!(r"(?i)\b((?:[it]?q|b?fp?|(?:mx|nv)fp|turbo|tbq)\d\w*) (?:kv(?:[- ]cache)?|cache)\b"),
            " --ctk $1 --ctv $1 ",
        ),
        (
            pattern!(r"(?i)\bkv(?:[- ]cache)?(?: types?| is| in| at| of|:| =)* ((?:i?q|b?f|turbo)\d\w*)"),
            " --ctk $1 --ctv $1 ",
        ),
        (
            pattern!(
                r"(?i)\b((?:[it]?q|b?fp?|turbo|tbq)\d\w*) (?:for (?:the )?)?(?:(k)eys|(v)alues|([kv])(?:[- ]cache)?)\b"
            ),
            " --ct$2$3$4 $1 ",
        ),
        (
            pattern!(
                r"(?i)(?:^|\s)(?:micro[- ]?batch(?:es)?|ubatch|ub)(?:[- _]size)?(?: of| is| to| at|:| ?=)* ?(\d+)\b"
            ),
            " --ub $1 ",
        ),
        (pattern!(r"(?i)\b(\d+k|\d{4,})(?:[- ]tokens?)?(?: of)? (?:context|ctx)\b"), " --ctx-size $1 "),
        (
            pattern!(r"(?i)(?:^|\s)context(?: size| length| window)?(?: of| is|:| =)* (\d+k|\d{4,})\b"),
            " --ctx-size $1 ",
        ),
        (pattern!(r"(?i)\bflash[- ]attention(?: is| was| turned)* (on|off|enabled|disabled)\b"), " --fa $1 "),
        (pattern!(r"(?i)\b(?:without|no|disabling) flash[- ]?attention\b"), " --fa off "),
    ];
    for (pattern, replacement) in prose {
        // A flag's own value is no prose.
        let is_value =
            |at: usize| pattern!(r"-[\w-]+[ =]$").is_match(line[..at].get(at.saturating_sub(24)..).unwrap_or_default());
        let rewrite = |found: &Captures| match found.get(0).filter(|whole| !is_value(whole.start())) {
            Some(_) => {
                let mut text = String::new();
                found.expand(replacement, &mut text);
                text.to_lowercase()
            }
            None => found[0].to_owned(),
        };
        line = pattern.replace_all(&line, rewrite).into_owned();
    }
    pattern!(r"(?i)\b(?:with|enabling) flash[- ]?attention\b").replace_all(&line, " --fa on ").into_owned()
}
