//! Holds the generated parts of the manual to the code. `scripts/generate` runs the tests that call
//! this with `GENERATE=1`, which writes those parts.

use std::fs;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;

/// Where the metrics are listed.
pub(crate) const METRICS: &str = "metrics/README.md";

/// Asserts that `page` has `text` between `<!-- generated: NAME -->` and `<!-- end -->`.
#[track_caller]
pub(crate) fn assert_part(page: &str, name: &str, text: &str) {
    // Several tests write to one page.
    static PAGES: Mutex<()> = Mutex::new(());
    let _turn = PAGES.lock().unwrap_or_else(PoisonError::into_inner);

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(page);
    let (whole, start) =
        (fs::read_to_string(&path).unwrap(), format!("<!-- generated: {name} -->"));
    let (before, rest) = whole.split_once(&start).unwrap_or_else(|| panic!("{page} lacks {start}"));
    let (found, after) = rest.split_once("<!-- end -->").unwrap();
    let expected = format!("\n\n{}\n\n", text.trim());
    if std::env::var_os("GENERATE").is_some() {
        fs::write(path, format!("{before}{start}{expected}<!-- end -->{after}")).unwrap();
    } else {
        assert_eq!(found, expected, "{page} is out of step; run scripts/generate");
    }
}

/// Asserts that this part of the metrics' page lists exactly the metrics of these collectors.
#[track_caller]
pub(crate) fn assert_metrics(name: &str, collectors: &[&dyn Collector]) {
    let mut rows = String::new();
    for collector in collectors {
        for (description, family) in collector.desc().into_iter().zip(collector.collect()) {
            let kind = format!("{:?}", family.get_field_type()).to_lowercase();
            let labels = &description.variable_labels;
            rows += &metric_row(&description.fq_name, &kind, labels, &description.help);
        }
    }
    assert_metric_rows(name, &rows);
}

#[track_caller]
pub(crate) fn assert_metric_rows(name: &str, rows: &str) {
    let head = "| name | type | labels | meaning |\n| --- | --- | --- | --- |\n";
    assert_part(METRICS, name, &format!("{head}{rows}"));
}

pub(crate) fn metric_row(name: &str, kind: &str, labels: &[impl AsRef<str>], help: &str) -> String {
    let labels = labels.iter().map(|label| format!("`{}`", label.as_ref())).collect::<Vec<_>>();
    format!("| `{name}` | {kind} | {} | {help} |\n", labels.join(", "))
}

/// Each alert, from the comment that follows its name in the rules.
#[test]
fn the_docs_have_the_alerts() {
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/metrics/rules.yaml");
    let mut table = "| alert | severity | fires when |\n| --- | --- | --- |\n".to_owned();
    for alert in fs::read_to_string(rules).unwrap().split("- alert: ").skip(1) {
        let name = alert.lines().next().unwrap();
        let after = |start: &str| match alert.split_once(start) {
            Some((_, rest)) => rest.lines().next().unwrap(),
            None => panic!("{name} needs a line with {start:?}"),
        };
        // A runbook that depends on the reason has no one section.
        let runbook = after("runbook_url: ").split("#{{").next().unwrap();
        let (severity, when) = (after("severity: ").trim_end_matches('}'), after("# Fires when: "));
        table += &format!("| [{name}](../{runbook}) | {severity} | {when} |\n");
    }
    assert_part(METRICS, "alerts", &table);
}
