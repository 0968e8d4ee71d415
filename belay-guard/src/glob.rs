//! The globs of a contract: `*`, `?`, `[abc]`, `[a-c]` and `[!abc]`, over a whole string.
//!
//! `*` crosses `/`. Braces, backslashes and an unclosed `[` stand for themselves, which is why
//! `globset` cannot read these.

pub(crate) fn matches(glob: &str, text: &str) -> bool {
    let glob: Vec<char> = glob.chars().collect();
    let text: Vec<char> = text.chars().collect();
    let mut rest = glob.as_slice();
    let mut at = 0;
    // Where to backtrack to: the glob after the last `*`, and the position in the text where that `*` ends.
    let mut star = None;
    while let Some(c) = text.get(at) {
        if let ['*', after @ ..] = rest {
            rest = after;
            star = Some((after, at));
        } else if let Some(after) = take(rest, *c) {
            rest = after;
            at += 1;
        } else if let Some((after, from)) = star {
            rest = after;
            at = from + 1;
            star = Some((after, from + 1));
        } else {
            return false;
        }
    }
    rest.iter().all(|c| *c == '*')
}

/// Returns the rest of the glob, if its first item stands for `c`.
fn take(glob: &[char], c: char) -> Option<&[char]> {
    let (first, rest) = glob.split_first()?;
    let negated = rest.first() == Some(&'!');
    let set = &rest[usize::from(negated)..];
    // A `]` that comes first is a member.
    let end = (*first == '[').then(|| set.iter().skip(1).position(|c| *c == ']')).flatten();
    let Some(end) = end else { return (*first == '?' || *first == c).then_some(rest) };
    let mut members = &set[..=end];
    let mut found = false;
    while let [low, more @ ..] = members {
        let (high, more) = if let ['-', high, more @ ..] = more { (high, more) } else { (low, more) };
        members = more;
        found = found || (*low..=*high).contains(&c);
    }
    (found != negated).then_some(&set[end + 2..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_the_whole_text() {
        for (glob, yes, no) in [
            ("out/*.html", "out/a/b.html", "out/a.html.bak"),
            ("*a*b", "xaxbab", "xaxba"),
            ("a?", "aé", "a"),
            ("[a-cx]1", "x1", "-1"),
            ("[!a-c]", "d", "b"),
            ("[]-]", "-", "a"),
            ("[a", "[a", "a"),
            ("{a,b}\\", "{a,b}\\", "a"),
            ("", "", "a"),
            ("A*", "A", "a"),
        ] {
            assert!(matches(glob, yes) && !matches(glob, no), "{glob}");
        }
    }
}
