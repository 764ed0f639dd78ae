//! A report in SARIF 2.1.0, which code hosts and editors show beside the source.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Finding, Kind, Level, Place, Report};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A message, in which brackets would otherwise make a link.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]") })
}

fn location((id, Place { action, file, line, .. }): (usize, &Place)) -> Value {
    let scheme = if Path::new(file).is_absolute() { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(file.trim_start_matches("./"), ESCAPED));
    json!({
        "id": id,
        "message": message(action),
        "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": line } },
    })
}

fn result(finding: &Finding) -> Value {
    let mut related: Vec<_> =
        finding.places.iter().filter(|it| it.line > 0).enumerate().map(location).collect();
    json!({
        "ruleId": finding.kind.name(),
        "level": if finding.level == Level::Finding { "error" } else { "note" },
        "message": message(&format!("{}. Fix: {}.", finding.message, finding.fix)),
        "locations": Vec::from_iter(related.pop()),
        "relatedLocations": related,
        "occurrenceCount": finding.count,
        "suppressions": Vec::from_iter(finding.suppressed.then(|| json!({ "kind": "external" }))),
        "properties": { "variable": finding.variable, "device": finding.device, "ranks": finding.ranks },
    })
}

pub fn log(report: &Report) -> Value {
    let rule = |(_, name, meaning): &(Kind, &str, &str)| json!({ "id": name, "shortDescription": { "text": meaning } });
    let driver = json!({ "name": "Davit", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(Kind::ALL.iter().map(rule)) });
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": driver },
            "results": Vec::from_iter(report.findings.iter().map(result)),
            "properties": { "checked": report.checked },
        }],
    })
}
