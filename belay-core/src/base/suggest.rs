//! Finds the name that somebody most likely meant.

/// Only this much of a name is compared, which bounds the work.
const CHARS_MAX: usize = 256;

pub(crate) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.min_by_key(|known| distance(name, known))
}

/// Says whether two names differ only in case, in punctuation and, unless `known` is very short, by one typo.
pub(crate) fn is_near(name: &str, known: &str) -> bool {
    let allowed = usize::from(known.len() > 4);
    distance(name, known) <= allowed
}

fn distance(name: &str, known: &str) -> usize {
    strsim::damerau_levenshtein(&letters(name), &letters(known))
}

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).take(CHARS_MAX).flat_map(char::to_lowercase).collect()
}
