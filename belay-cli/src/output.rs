//! Prints for people or for programs. Colour and progress appear on a terminal only.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::io::{self, Write as _};
use std::time::{Duration, SystemTime};

use anstyle::{AnsiColor, Style};
use belay::exact::Json;
use belay::{Error, Escaped, Timestamp, Value, json};
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};
use tracing_subscriber::util::SubscriberInitExt as _;

use crate::result::{Result, invalid};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const NOTE: Style = AnsiColor::Cyan.on_default();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const PLAIN: Style = Style::new();

/// Text in a style. It is escaped, so it may come from anyone.
pub(crate) struct Styled<T>(pub(crate) Style, pub(crate) T);

impl<T: Display> Display for Styled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(style, text) = self;
        write!(f, "{style}")?;
        f.pad(&Escaped(&text.to_string()).to_string())?;
        write!(f, "{style:#}")
    }
}

pub(crate) fn plain<T>(text: T) -> Styled<T> {
    Styled(PLAIN, text)
}

pub(crate) struct Out {
    json: bool,
    failure: RefCell<Option<io::Error>>,
}

impl Out {
    pub(crate) fn new(json: bool) -> Self {
        Self { json, failure: RefCell::new(None) }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    /// Prints `data` with `--json`, and otherwise lets `for_people` print.
    pub(crate) fn either(&self, data: &impl Serialize, for_people: impl FnOnce()) {
        if self.json { self.json(data) } else { for_people() }
    }

    pub(crate) fn json(&self, data: &impl Serialize) {
        self.line(escape_for_terminal(&serde_json::to_string_pretty(data).unwrap_or_default()));
    }

    /// Text that came from outside must be wrapped in [`Styled`].
    pub(crate) fn line(&self, line: impl Display) {
        if let Err(error) = writeln!(anstream::stdout().lock(), "{line}") {
            self.failure.replace(Some(error));
        }
    }

    /// Prints the first line of a step, in the columns that `show` and `rewind` share.
    pub(crate) fn step(&self, number: u64, state: Styled<&str>, tool: Styled<&str>, args: Styled<String>) {
        let gap = if args.1.is_empty() { "" } else { " " };
        self.line(format_args!("{number:>5}  {state:<12} {tool}{gap}{args}"));
    }

    /// Prints a further line about a step, below its first.
    pub(crate) fn note(&self, note: Styled<impl Display>) {
        self.line(format_args!("       {note}"));
    }

    pub(crate) fn pretty(&self, indent: &str, value: &impl Serialize) {
        let text = serde_json::to_string_pretty(value).unwrap_or_default();
        for line in text.lines() {
            self.line(format_args!("{indent}{}", plain(line)));
        }
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.print_to_stderr(&json!({ "warning": message.to_string() }), Styled(WARNING, "warning:"), message);
    }

    pub(crate) fn error(&self, error: &Error) {
        self.print_to_stderr(&json!({ "error": error }), Styled(BAD.bold(), "error:"), error);
    }

    fn print_to_stderr(&self, data: &Value, label: Styled<&str>, message: impl Display) {
        // If standard error is gone too, there is nobody left to tell.
        let _ = if self.json {
            writeln!(io::stderr(), "{}", escape_for_terminal(&data.to_string()))
        } else {
            writeln!(anstream::stderr(), "{label} {}", plain(message))
        };
    }

    /// Shows that work is going on, until the bar is dropped.
    pub(crate) fn busy(&self, doing: &'static str) -> ProgressBar {
        let bar = if self.json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        bar.with_message(doing).with_finish(ProgressFinish::AndClear)
    }

    /// Shows how far work has come, until the closure is dropped.
    pub(crate) fn counting(&self, doing: &'static str, unit: &'static str) -> impl FnMut(u64) + Send + use<> {
        let bar = self.busy(doing);
        move |done| bar.set_message(format!("{doing}: {} {unit}", HumanCount(done)))
    }

    /// Says whether there is no point in printing more.
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    /// Reports an earlier failure to write, such as a full disk. A broken pipe, as from `| head`, is not an error.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.failure.take().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            Some(error) => Err(invalid(format!("the output could not be written ({error}); check where it goes"))),
            None => Ok(()),
        }
    }
}

/// Converts data that more is to be added to, without sorting its keys or rounding its numbers.
pub(crate) fn exact(data: &impl Serialize) -> Json {
    Json::of(data).unwrap_or_default()
}

/// Escapes as `\uXXXX` the characters that JSON allows unescaped but that a terminal would act on.
pub(crate) fn escape_for_terminal(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        let is_plain = c < '\u{7f}' || Escaped(c.encode_utf8(&mut [0; 4])).to_string().starts_with(c);
        if is_plain {
            escaped.push(c)
        } else {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
        }
    }
    escaped
}

/// Belay's own warnings go to standard error. Those of its dependencies may hold payloads, and do not.
pub(crate) fn log_to_stderr(json: bool) {
    let ours = Targets::new().with_target("belay", Level::WARN);
    let _ = tracing_subscriber::registry().with(Warnings { json }).with(ours).try_init();
}

struct Warnings {
    json: bool,
}

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut parts = Vec::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| parts.push(format!("{value:?}")));
        Out::new(self.json).warn(parts.join(": "));
    }
}

/// Cuts text to a length that suits one line.
pub(crate) fn brief(text: impl Display, chars_max: usize) -> String {
    let text = text.to_string();
    text.char_indices().nth(chars_max).map(|(end, _)| format!("{}...", &text[..end])).unwrap_or(text)
}

/// Converts to milliseconds, with three decimals.
pub(crate) fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1_000.0
}

pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Says how far a time is from now, which needs no time zone: "5 minutes ago", "in 2 hours".
pub(crate) fn relative(time: Timestamp) -> String {
    let span = |span: Duration| match span.as_secs() {
        seconds @ ..120 => count(seconds, "second"),
        seconds @ ..7_200 => count(seconds / 60, "minute"),
        seconds @ ..172_800 => count(seconds / 3_600, "hour"),
        seconds => count(seconds / 86_400, "day"),
    };
    match SystemTime::from(time).elapsed() {
        Ok(past) => format!("{} ago", span(past)),
        Err(future) => format!("in {}", span(future.duration())),
    }
}
