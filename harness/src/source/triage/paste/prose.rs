//! What sentences say beyond their settings: which of those work, and the models that links and other programs name.

use regex::Captures;

use crate::source::triage::pattern;

/// Whether some words say that a thing works, or else that it fails. `None` if they say neither.
fn works(words: &str) -> Option<bool> {
    let fails = pattern!(
        r"(?i)\b(?:garbage|gibberish|nonsense|broken|breaks?|fail\w*|crash\w*|wrong|unreadable|incoherent|corrupt\w*|empty|ruins?|loops?|bad|not|never|no longer|nothing)\b|n't\b"
    );
    let is_fine = pattern!(
        r"(?i)\b(?:fine|works?|worked|working|good|ok|okay|correct(?:ly)?|coherent|normal(?:ly)?|fix(?:es|ed)?|workaround|cures?|solve[sd]|avoids?|helps)\b"
    );
    let is_gone = pattern!(
        r"(?i)\b(?:go(?:es)? away|disappears?|no (?:problems?|issues?)|(?:does not|doesn't|never) (?:happen|occur))\b"
    );
    match () {
        () if is_gone.is_match(words) => Some(true),
        () if fails.is_match(words) => Some(false),
        () => is_fine.is_match(words).then_some(true),
    }
}

/// A line's clauses, each with whether it says that something works. A command is one, and its prompt says nothing.
pub(super) fn clauses(line: &str) -> Vec<(&str, Option<bool>)> {
    let is_command = pattern!(r"^\S*(?:\$ |> )?\S*llama[-_]\w+(?:\.exe)? .*-|^-|^\w+\(").is_match(line);
    if is_command {
        return vec![(line, line.rsplit_once(" # ").and_then(|(_, remark)| works(remark)))];
    }
    let ends = pattern!(
        r"(?i)[.;!?]\s|,? (?:but|while|whereas|although|and (?:an?|it|is|then)) |, (?:fine|good|garbage|broken)"
    )
    .find_iter(line);
    let starts: Vec<usize> = [0].into_iter().chain(ends.map(|end| end.start() + 1)).chain([line.len()]).collect();
    starts.windows(2).map(|pair| &line[pair[0]..pair[1]]).map(|clause| (clause, works(clause))).collect()
}

/// For a line such as "This works:", what it says of the next.
pub(super) fn announces(line: &str) -> Option<bool> {
    works(clauses(line.trim_end_matches(['*', '_']).strip_suffix(':')?).last()?.0)
}

/// Writes a model that a hub's link or whisper.cpp names as a file's name. `line` is what `words` were taken from.
pub(super) fn with_file_names(words: &str, line: &str) -> String {
    let link = pattern!(
        r"(?i)(?:https?://)?(?:huggingface\.co|hf\.co|hf-mirror\.com|modelscope\.cn|ollama\.com)/([^\s?#)\]>]+)\S*"
    );
    let words = link.replace_all(words, |found: &Captures| {
        // The repository names the model, and what follows often only its quantization.
        let parts =
            found[1].split('/').skip(1).filter(|part| !["tree", "blob", "resolve", "main", "models"].contains(part));
        let parts: Vec<&str> = parts.collect();
        let ends = parts.first().into_iter().chain(parts.last().filter(|_| parts.len() > 1));
        format!(
            " {}.gguf ",
            ends.map(|part| part.trim_end_matches(".gguf")).collect::<Vec<_>>().join("-").replace(':', "-")
        )
    });
    let words =
        pattern!(r"(?i)ggml-((?:tiny|base|small|medium|large)[\w.-]*)\.bin").replace_all(&words, " whisper-$1.gguf ");
    let width = pattern!(r"n_audio_state\s*=\s*(\d+)").captures(line);
    let sizes = [("384", "tiny"), ("512", "base"), ("768", "small"), ("1024", "medium"), ("1280", "large")];
    match width.and_then(|found| sizes.into_iter().find(|(width, _)| *width == &found[1])) {
        Some((_, size)) => format!("whisper-{size}"),
        None => words.into_owned(),
    }
}
