//! Checks a written policy. Whatever would make a rule silently do nothing is an error.

use jiff::civil::Time;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::cap::{Cap, Span};
use super::file::{AnomalyFile, CapFile, MatcherFile, Per, PolicyFile, QuietFile, QuotaFile, ToolRuleFile};
use super::pattern::{Matcher, Pattern};
use super::{AccessRule, CompiledPolicy, QuietHours, Quota, ToolRule};
use crate::base::effect::{Measure, Quantity};
use crate::base::feature::NO_TIME_ZONES;
use crate::base::limits::Limits;
use crate::base::principal;
use crate::base::time::parse_duration;
use crate::contract::currency_code;
use crate::lang::expr::{Edition, Expr, Grammar, Root};
use crate::lang::source::{Diagnostic, Located as _, Scalar, each};
use crate::model::verdict::Verdict;

pub(super) fn compile(file: &PolicyFile, limits: &Limits) -> Result<CompiledPolicy, Diagnostic> {
    let edition = file.belay_policy.unwrap_or(Edition::V2);
    if edition == Edition::V1 {
        Diagnostic::needs_v2(&[
            ("access", file.access.is_some()),
            ("rate_limits", !file.rate_limits.is_empty()),
            ("circuits", !file.circuits.is_empty()),
            ("retry_budget", file.retry_budget.is_some()),
            ("timezone", file.timezone.is_some()),
            ("approvals", file.approvals.is_some()),
            ("mode", file.mode.is_some()),
        ])?;
        each("tools", &file.tools, |_, rule| Diagnostic::needs_v2(&[("when", rule.when.is_some())]))?;
        each("caps", &file.caps, |_, cap| Diagnostic::needs_v2(&[("window", cap.window.is_some())]))?;
    }
    let grammar =
        Grammar { edition, limits, roots: &[Root::Args, Root::State, Root::Context], captures: None, in_each: false };
    let mut policy = CompiledPolicy::with_defaults(file);
    policy.quota = quota(&file.defaults.quota).at("quota").at("defaults")?;
    let exclude = check_anomaly(&file.defaults.anomaly).at("defaults")?;
    if let Some(anomaly) = &mut policy.anomaly {
        anomaly.exclude = exclude;
    }
    let access = file.access.as_ref().map(|rules| each("access", rules, |_, written| AccessRule::compile(written)));
    policy.access = access.transpose()?;
    if let Some(roles) = file.approvals.as_ref().and_then(|approvals| approvals.roles.as_ref()) {
        policy.approver_roles = approver_roles(roles).at("approvals")?;
    }
    policy.caps = each("caps", &file.caps, |_, written| cap(written))?;
    policy.tools = each("tools", &file.tools, |_, written| tool_rule(written, grammar))?;
    policy.quiet_hours = each("quiet_hours", &file.quiet_hours, |_, written| quiet_hours(written))?;
    policy.traffic = super::traffic::compile(file)?;
    if let Some(name) = &file.timezone {
        policy.zone = zone(name).at("timezone")?;
    }
    if let Some(Scalar(text)) = file.approvals.as_ref().and_then(|approvals| approvals.expires.as_ref()) {
        policy.approval_lifetime = parse_duration(text).map_err(Diagnostic::new).at("expires").at("approvals")?;
    }
    Ok(policy)
}

fn approver_roles(written: &[String]) -> Result<Vec<String>, Diagnostic> {
    Diagnostic::when(written.is_empty(), "roles", "nobody could decide; name a role, or remove this")?;
    principal::grants(written, "role").map_err(|error| Diagnostic::new(error.to_string())).at("roles")
}

fn quota(written: &QuotaFile) -> Result<Option<Quota>, Diagnostic> {
    let quota =
        Quota { max: written.max_irreversible_actions, window: window(&written.window)?, verdict: written.verdict };
    Ok(written.enabled.0.then_some(quota))
}

fn window(Scalar(text): &Scalar) -> Result<u64, Diagnostic> {
    Ok(parse_duration(text).map_err(Diagnostic::new).at("window")?.as_secs())
}

/// Returns the tools that the rule leaves alone.
fn check_anomaly(anomaly: &AnomalyFile) -> Result<Vec<Pattern>, Diagnostic> {
    Diagnostic::when(anomaly.min_samples == 0, "min_samples", "give 1 or more").at("anomaly")?;
    Diagnostic::when(anomaly.z_score_threshold <= 0.0, "z_score_threshold", "give a number above 0").at("anomaly")?;
    each("exclude", &anomaly.exclude, |_, text| Pattern::compile(text)).at("anomaly")
}

fn matcher(written: &MatcherFile) -> Result<Matcher, Diagnostic> {
    Ok(Matcher {
        kind: written.effect,
        resource: written.resource.as_deref().map(Pattern::compile).transpose().at("resource")?,
    })
}

fn cap(written: &CapFile) -> Result<Cap, Diagnostic> {
    let quantity = |Scalar(text): &Scalar| {
        let remedy =
            || Diagnostic::new(format!("{text:?} is no quantity; write a number, 0 or more, such as `25` or `19.99`"));
        Quantity::parse(text.trim()).ok_or_else(remedy)
    };
    let mut limits = Vec::new();
    if let Some(max) = &written.max_count {
        limits.push((Measure::Count, quantity(max).at("max_count")?));
    }
    if let Some(max) = &written.max_amount {
        let currency = currency_code(&max.currency).ok_or_else(|| Diagnostic::new("expected a code such as `EUR`"));
        limits.push((
            Measure::Amount(currency.at("currency").at("max_amount")?),
            quantity(&max.value).at("value").at("max_amount")?,
        ));
    }
    if let Some(max) = &written.max_recipients {
        limits.push((Measure::Recipients, quantity(max).at("max_recipients")?));
    }
    if limits.is_empty() {
        return Err(Diagnostic::new("this cap limits nothing; add `max_count`, `max_amount` or `max_recipients`"));
    }
    Diagnostic::when(
        written.over == Verdict::Allow,
        "over",
        "a cap that allows limits nothing; write `pause` or `deny`",
    )?;
    let span = match (written.per, &written.window) {
        (Per::Call, None) => Span::Call,
        (Per::Session, None) => Span::Session,
        (Per::Identity, Some(written)) => Span::Identity(window(written)?),
        (Per::Identity, None) => {
            return Err(Diagnostic::new("say how far back it adds up, such as `window: 7d`")).at("per");
        }
        (_, Some(_)) => {
            return Err(Diagnostic::new("only a cap `per: identity` has one; add that, or remove this")).at("window");
        }
    };
    Ok(Cap {
        matcher: matcher(&written.matcher).at("match")?,
        limits,
        span,
        over: written.over,
        optional: written.optional.0,
    })
}

fn tool_rule(written: &ToolRuleFile, grammar: Grammar<'_>) -> Result<ToolRule, Diagnostic> {
    Ok(ToolRule {
        pattern: Pattern::compile(&written.pattern).at("match")?,
        when: written.when.as_ref().map(|text| Expr::compile(text, grammar)).transpose().at("when")?,
        verdict: written.verdict,
        optional: written.optional.0,
    })
}

fn quiet_hours(written: &QuietFile) -> Result<QuietHours, Diagnostic> {
    let [start, end] = each("between", &written.between, |_, Scalar(text)| time_of_day(text))?[..] else {
        return Err(Diagnostic::new("expected a start and an end, such as [\"22:00\", \"06:00\"]")).at("between");
    };
    Diagnostic::when(
        start == end,
        "between",
        "the start and the end are the same time of day; for all day use a `tools` rule or a cap of 0",
    )?;
    Ok(QuietHours {
        start,
        end,
        scope: matcher(&written.scope).at("scope")?,
        verdict: written.verdict,
        optional: written.optional.0,
    })
}

fn time_of_day(text: &str) -> Result<Time, Diagnostic> {
    let read = || {
        let (hour, minute) =
            text.split_once(':').filter(|(_, minute)| minute.len() == 2 && !text.contains(['+', '-']))?;
        match (hour.parse().ok()?, minute.parse().ok()?) {
            (24, 0) => Some(Time::midnight()),
            (hour, minute) => Time::new(hour, minute, 0, 0).ok(),
        }
    };
    read().ok_or_else(|| {
        Diagnostic::new(format!("{text:?} is not a time of day; write it as \"HH:MM\", from \"00:00\" to \"24:00\""))
    })
}

/// Zones come from the copy that is compiled in: the core reads no files.
fn zone(name: &str) -> Result<TimeZone, Diagnostic> {
    if let Some(remedy) = NO_TIME_ZONES {
        return Err(Diagnostic::new(format!("this build knows no time zones; {remedy}, or remove this to go by UTC")));
    }
    let zones = TimeZoneDatabase::bundled();
    zones.get(name).ok().filter(|zone| zone.iana_name().is_some()).ok_or_else(|| {
        let distance = |known: &String| strsim::levenshtein(&name[..name.floor_char_boundary(64)], known);
        let nearest =
            zones.available().map(|known| known.to_string()).min_by_key(distance).filter(|known| distance(known) <= 2);
        let remedy = nearest
            .map_or("use an IANA name such as `Europe/Madrid`".into(), |known| format!("did you mean `{known}`?"));
        Diagnostic::new(format!("{name:?} is no time zone; {remedy}"))
    })
}
