//! Prints the public items in a file of rustdoc's JSON, and then the derived and automatic traits of each type.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use public_api::Builder;

/// Unstable, or no promise of ours.
const UNLISTED: [&str; 6] = ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnsafeUnpin", "UnwindSafe"];

fn items(json: &str, written_only: bool) -> Result<Vec<String>, Box<dyn Error>> {
    let builder = Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    let api = builder.omit_auto_derived_impls(written_only).omit_auto_trait_impls(written_only).build()?;
    Ok(api.items().map(ToString::to_string).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args().nth(1).ok_or("usage: list-api FILE.json")?;
    let (written, all) = (items(&json, true)?, items(&json, false)?);
    written.iter().for_each(|item| println!("{item}"));

    let mut traits = BTreeMap::<&str, BTreeSet<&str>>::new();
    for item in all.iter().filter(|item| item.starts_with("impl") && !written.contains(item)) {
        let Some((head, target)) = item.split_once(" for ").filter(|(head, _)| !head.contains('!')) else { continue };
        let name = head.rsplit("::").next().unwrap_or(head);
        let target = target.split(" where ").next().unwrap_or(target);
        traits.entry(target).or_default().extend(Some(name).filter(|name| !UNLISTED.contains(name)));
    }
    for (target, names) in traits {
        println!("{target}: {}", Vec::from_iter(names).join(" + "));
    }
    Ok(())
}
