//! What an unquoted scalar means in YAML 1.1. Dates stay text, because JSON has no dates.

use std::sync::LazyLock;

use regex::RegexSet;
use serde_json::{Number, Value};

/// Matches integers, floats, and infinity or NaN, in that order. `1:30` is a number in base 60.
static NUMBERS: LazyLock<RegexSet> = LazyLock::new(|| {
    let whole = r"^[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*)$";
    let fraction =
        r"^(([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*)$";
    RegexSet::new([whole, fraction, r"^([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"]).unwrap_or_default()
});

pub(super) fn resolve(text: &str) -> Result<Value, String> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Ok(Value::Null),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => return Ok(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => return Ok(false.into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return Ok(text.into()),
        _ => {}
    }
    let digits = text.trim_start_matches(['+', '-']).replace('_', "");
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let number = match NUMBERS.matches(text).iter().next() {
        None => return Ok(text.into()),
        Some(0) => whole(&digits).and_then(|number| Number::from_i128(number * i128::from(sign))),
        Some(_) => float(&digits).and_then(|number| Number::from_f64(number * f64::from(sign))),
    };
    number.map(Value::Number).ok_or_else(|| "JSON cannot hold this number; put it in quotes".into())
}

fn float(digits: &str) -> Option<f64> {
    digits.split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))
}

fn whole(digits: &str) -> Option<i128> {
    if digits == "0" {
        return Some(0);
    }
    for (prefix, radix) in [("0b", 2), ("0x", 16), ("0", 8)] {
        if let Some(rest) = digits.strip_prefix(prefix) {
            return i128::from_str_radix(rest, radix).ok();
        }
    }
    digits.split(':').try_fold(0_i128, |sum, part| sum.checked_mul(60)?.checked_add(part.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_scalars_mean_what_yaml_1_1_says() {
        let table = json!({
            "yes": true, "Off": false, "y": "y", "~": null, "010": 8, "08": "08", "0": 0, "-0x1F": -31, "0b11": 3,
            "1_000": 1000, "1:30": 90, "1e3": "1e3", "1.0e+3": 1000.0, "-.5": "-.5", ".5": 0.5, "1.": 1.0,
            "1.2.3": "1.2.3", "2026-01-15": "2026-01-15", "18446744073709551615": u64::MAX,
        });
        for (text, meaning) in table.as_object().unwrap() {
            assert_eq!(&resolve(text).unwrap(), meaning, "{text}");
        }
        assert!([".inf", ".nan", "18446744073709551616", "1.0e+999"].iter().all(|text| resolve(text).is_err()));
    }
}
