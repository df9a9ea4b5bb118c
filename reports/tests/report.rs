//! The stored format and its rendering.

use conform_reports::{Destination, Report, terminal};

const STORED: &str = include_str!("fixtures/format-1.json");

#[test]
fn a_stored_report_opens_whole() {
    let report: Report = serde_json::from_str(STORED).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), serde_json::from_str::<serde_json::Value>(STORED).unwrap());
    assert!(report.results.iter().any(|result| result.worst.as_ref().is_some_and(|worst| !worst.got.is_finite())));
}

#[test]
fn the_terminal_shows_findings_first() {
    let text = terminal::report(&serde_json::from_str(STORED).unwrap());
    insta::with_settings!({filters => [("\x1B\\[[0-9;]*m", "")]}, { insta::assert_snapshot!(text) });
}

#[test]
fn text_from_outside_cannot_steer_a_terminal() {
    assert_eq!(terminal::plain("GPU\x1B[2J\r\né\u{202E}"), "GPU\\u{1b}[2J\\r\\né\\u{202e}");
}

#[test]
fn a_file_is_replaced_only_by_a_whole_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    std::fs::write(&path, "old").unwrap();
    let destination = Destination::new(&path).unwrap();
    let unwritable = std::collections::BTreeMap::from([((1, 2), 3)]);
    assert!(destination.write(&unwritable).is_err());
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
    destination.write(&7).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "7\n");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
