//! A report as JUnit XML: one test case for each finding.

use std::fmt::{self, Display};

use super::markup::Text;
use super::{Report, Status};
use crate::digest::in_ascii;

pub(super) struct Suite<'a>(pub(super) &'a Report);

impl Display for Suite<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(report) = self;
        // CI systems track a test by its suite's name, so users who come from MCP Behaviour Guard keep their history.
        let name = if report.command == "belay guard" { "mcp-behaviour-guard" } else { report.command };
        let [failures, errors, skipped] =
            [Status::Failed, Status::Error, Status::Skipped].map(|status| report.count(status));
        let tests = report.findings.len();
        writeln!(f, r#"<?xml version="1.0" encoding="utf-8"?>"#)?;
        writeln!(
            f,
            r#"<testsuite name="{name}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}">"#
        )?;
        for finding in &report.findings {
            write!(f, r#"  <testcase name="{}" classname="{}">"#, Text(&finding.test_id), Text(&finding.category))?;
            let title = Text(&finding.title);
            let observed = Text(in_ascii(&format!("{:#}", finding.observed)));
            match finding.status {
                Status::Failed => write!(f, r#"<failure message="{title}">{observed}</failure>"#)?,
                Status::Error => write!(f, r#"<error message="{title}">{observed}</error>"#)?,
                Status::Skipped => write!(f, r#"<skipped message="{title}"/>"#)?,
                Status::Passed => {}
            }
            writeln!(f, "</testcase>")?;
        }
        writeln!(f, "</testsuite>")
    }
}
