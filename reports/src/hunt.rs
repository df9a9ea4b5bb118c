//! What the renderers say of a hunt's coverage.

use crate::{Coverage, text::count};

/// Ops that are named before the rest are counted.
const NAMED_OPS: usize = 8;

impl Coverage {
    pub(crate) fn lines(&self) -> Vec<String> {
        let Coverage { target, seconds, pairs, sequels, race_runs, untested_ops, .. } = self;
        let [tested, races] = [self.tested, self.races].map(|number| count(number as usize, "case"));
        let mut lines = vec![
            format!(
                "{target}: {tested} of {} in {seconds:.0} s, with {pairs} pairs of keys' values",
                count(self.ops, "op")
            ),
            format!("{sequels} on weights that had been used; {races} repeated under load, in {race_runs} runs"),
        ];
        if self.wrong + self.avoided > 0 {
            lines.push(format!("{} went wrong, and {} were passed over as likely to", self.wrong, self.avoided));
        }
        let named = untested_ops[..untested_ops.len().min(NAMED_OPS)].join(", ");
        match untested_ops.len() {
            0 => {}
            1..=NAMED_OPS => lines.push(format!("nothing tested of {named}")),
            all => lines.push(format!("nothing tested of {named} and {} more ops", all - NAMED_OPS)),
        }
        lines
    }
}
