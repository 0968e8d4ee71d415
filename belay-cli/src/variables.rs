//! Fills in the references to the environment that an entry of `servers` may have.
//!
//! `${NAME}` is a variable, `${NAME:-TEXT}` has a default for one that is unset or empty, and `$${` is a plain `${`.

enum Part<'a> {
    Text(&'a str),
    Variable { name: &'a str, default: Option<&'a str> },
}

/// The error completes a sentence whose subject is the setting, and shows no value.
pub(crate) fn fill(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut filled = String::new();
    for part in parse(text)? {
        match part {
            Part::Text(text) => filled += text,
            Part::Variable { name, default: None } => {
                filled += &variable(name).ok_or_else(|| format!("needs the environment variable {name}; set it"))?;
            }
            Part::Variable { name, default: Some(default) } => {
                filled += variable(name).as_deref().filter(|value| !value.is_empty()).unwrap_or(default);
            }
        }
    }
    Ok(filled)
}

/// Lists the variables that the text refers to.
pub(crate) fn names(text: &str) -> impl Iterator<Item = &str> {
    parse(text).unwrap_or_default().into_iter().filter_map(|part| match part {
        Part::Text(_) => None,
        Part::Variable { name, .. } => Some(name),
    })
}

fn parse(mut text: &str) -> Result<Vec<Part<'_>>, &'static str> {
    const STRAY: &str =
        "has a stray `${`; write `${NAME}` or `${NAME:-DEFAULT}`, or `$${` for the characters themselves";
    let mut parts = Vec::new();
    while let Some((before, rest)) = text.split_once("${") {
        parts.push(Part::Text(before));
        if before.ends_with('$') {
            parts.push(Part::Text("{"));
            text = rest;
            continue;
        }
        let (inside, rest) = rest.split_once('}').ok_or(STRAY)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name || default.is_some_and(|default| default.contains("${")) {
            return Err(STRAY);
        }
        parts.push(Part::Variable { name, default });
        text = rest;
    }
    parts.push(Part::Text(text));
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn a_reference_is_filled_in_or_refused() {
        let variable = |name: &str| match name {
            "SET" => Some("${x}".to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        for (text, filled) in [
            ("a${SET}b${EMPTY}$c", Some("a${x}b$c")),
            ("${SET:-d} ${EMPTY:-e} ${UNSET:-f:-g} ${UNSET:-}", Some("${x} e f:-g ")),
            ("$${SET%y} ${SET}", Some("${SET%y} ${x}")),
            ("${UNSET}", None),
            ("${SET", None),
            ("${}", None),
            ("${input:key}", None),
            ("${UNSET:-${SET}}", None),
        ] {
            assert_eq!(fill(text, variable).ok().as_deref(), filled, "{text}");
        }
    }
}
