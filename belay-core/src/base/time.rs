//! Points in time and the durations that files spell, without a clock.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::error::{Code, Error};

/// A point in time, to the microsecond, between 1970 and the year 9999.
#[derive(Clone, Copy, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Timestamp(i64);

/// 9999-01-01. Staying a year short of the calendar's end leaves room for any zone's offset.
const LATEST: i64 = 253_370_764_800_000_000;

impl Timestamp {
    /// Makes a timestamp from microseconds since 1970, clamped to the supported range.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, LATEST))
    }

    /// Returns the microseconds since 1970.
    pub fn as_micros(self) -> i64 {
        self.0
    }

    /// Reads a time as a person gives it: a span before `now`, such as `90d`; a date, which begins at midnight in UTC;
    /// or a time in RFC 3339.
    ///
    /// # Errors
    /// If it is none of those.
    pub fn parse_relative(text: &str, now: Self) -> Result<Self, Error> {
        let ago = parse_duration(text).ok().map(|span| now.minus(span));
        ago.or_else(|| Self::parse(text)).or_else(|| Self::parse(&format!("{text}T00:00:00Z"))).ok_or_else(|| {
            let remedy = "write a span such as `30m`, `12h` or `90d`, a date such as `2026-03-01`, or `2026-03-01T14:00:00+01:00`";
            Error::new(Code::InvalidRequest, format!("{text:?} is not a time; {remedy}"))
        })
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let time: jiff::Timestamp = Self::parse_ledger_format(text).or_else(|| text.parse().ok())?;
        Some(Self::from_micros(time.as_microsecond()))
    }

    /// Reads a time in exactly the ledger's format, several times faster than the general parser.
    fn parse_ledger_format(text: &str) -> Option<jiff::Timestamp> {
        let text: &[u8; 32] = text.as_bytes().try_into().ok()?;
        let fits = |(byte, form): (&u8, &u8)| if *form == b'#' { byte.is_ascii_digit() } else { byte == form };
        if !text.iter().zip(b"####-##-##T##:##:##.######+00:00").all(fits) {
            return None;
        }
        let number = |from: usize, to| text[from..to].iter().fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'));
        let [month, day, hour, minute, second] = [5, 8, 11, 14, 17].map(|at| number(at, at + 2) as i8);
        let civil =
            jiff::civil::DateTime::new(number(0, 4) as i16, month, day, hour, minute, second, number(20, 26) * 1_000);
        jiff::tz::Offset::UTC.to_timestamp(civil.ok()?).ok()
    }

    /// Returns the time this long before, and at the earliest the start of 1970.
    #[must_use]
    pub fn minus(self, duration: Duration) -> Self {
        Self::from_micros(
            self.as_micros().saturating_sub(i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)).max(0),
        )
    }

    pub(crate) fn plus(self, duration: Duration) -> Self {
        let micros = i64::try_from(duration.as_micros()).unwrap_or(i64::MAX);
        Self::from_micros(self.0.saturating_add(micros))
    }

    /// Returns the time left until `later`, or zero if that has passed.
    pub(crate) fn until(self, later: Self) -> Duration {
        Duration::from_micros(u64::try_from(later.0 - self.0).unwrap_or(0))
    }

    pub(crate) fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or_default()
    }

    /// Calls `read` with the time in the ledger's format, which has a fixed width, without allocating.
    pub(crate) fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> T {
        let civil = jiff::tz::Offset::UTC.to_datetime(self.to_jiff());
        let mut text = *b"0000-00-00T00:00:00.000000+00:00";
        let fields = [
            (0..4, i32::from(civil.year())),
            (5..7, i32::from(civil.month())),
            (8..10, i32::from(civil.day())),
            (11..13, i32::from(civil.hour())),
            (14..16, i32::from(civil.minute())),
            (17..19, i32::from(civil.second())),
            (20..26, civil.subsec_nanosecond() / 1000),
        ];
        for (place, mut number) in fields {
            for digit in text[place].iter_mut().rev() {
                *digit = b'0' + (number % 10) as u8;
                number /= 10;
            }
        }
        read(str::from_utf8(&text).unwrap_or_default())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).plus(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Timestamp(0).until(time)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.pad(text))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("expected an RFC 3339 time"))
    }
}

/// Converts a wait to milliseconds. It rounds up, so that whoever waits that long has waited long enough.
pub(crate) fn millis(wait: Duration) -> u64 {
    u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// Reads a whole number of seconds, minutes, hours or days, such as `30m`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let units = [('s', 1), ('m', 60), ('h', 3_600), ('d', 86_400)];
    units
        .iter()
        .find_map(|&(unit, seconds)| {
            let number: u32 = text.trim().strip_suffix(unit)?.trim_end().parse().ok()?;
            (number > 0).then(|| Duration::from_secs(u64::from(number) * seconds))
        })
        .ok_or_else(|| {
            format!("`{text}` is not a duration; write a whole number above 0 and s, m, h or d, such as `30m`")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_has_one_spelling_and_reads_back() {
        for (micros, text) in [
            (-5, "1970-01-01T00:00:00.000000+00:00"),
            (1_709_210_096_000_070, "2024-02-29T12:34:56.000070+00:00"),
            (i64::MAX, "9999-01-01T00:00:00.000000+00:00"),
        ] {
            let time = Timestamp::from_micros(micros);
            assert_eq!(time.to_string(), text);
            assert_eq!(serde_json::from_value::<Timestamp>(text.into()).unwrap(), time);
        }
    }

    #[test]
    fn a_person_may_give_a_span_a_date_or_a_time() {
        let now = Timestamp::parse("2026-03-02T12:00:00Z").unwrap();
        let read = |text| Timestamp::parse_relative(text, now).ok().map(|time| time.to_string());
        for text in ["36h", "2026-03-01", "2026-03-01T01:00:00+01:00"] {
            assert_eq!(read(text).as_deref(), Some("2026-03-01T00:00:00.000000+00:00"), "{text}");
        }
        for text in ["", "90", "yesterday", "2026-03-01T01:00", "2026-13-01"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_whole_number_and_a_unit() {
        assert_eq!(parse_duration("30m"), Ok(Duration::from_secs(1_800)));
        assert_eq!(parse_duration("7 d"), Ok(Duration::from_secs(604_800)));
        for text in ["", "30", "m", "0s", "-1h", "1.5h", "1w", "99999999999d", "5é"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
