use super::Fuzzer;
use crate::base::error::Error;
use crate::base::limits::Limits;
use crate::contract::ContractSet;
use crate::lang::source::Source;
use crate::policy::Policy;

const WORDS: &str = r#"- : , &a *a << ! !!str !!binary # | > ? --- ... { } [ ] ' " ~ null yes 0 -1 1e400 .nan 0x1F 4294967296
    99999999999999999999 4294967295d é $args $result ["#;

fn is_loaded<T>(loaded: Result<T, Error>, check: impl Fn(T)) -> bool {
    let has_line = |said: &str| said.strip_prefix("f:").is_some_and(|rest| rest.starts_with(char::is_numeric));
    loaded.map(check).map_err(|error| assert!(has_line(&error.to_string()), "{error}")).is_ok()
}

#[test]
fn a_contract_file_is_refused_with_a_line_or_reads_back_from_the_ledger() {
    let seeds = [include_str!("../../tests/core/samples/contracts.yaml")];
    Fuzzer { seeds: &seeds, words: WORDS, cases: 200, percent_parsed_min: 3 }.bytes(|bytes| {
        is_loaded(ContractSet::from_sources([Source::new("f", bytes)], &Limits::default()), |set| {
            assert_eq!(ContractSet::from_written(&set.written()).unwrap().hash(), set.hash());
        })
    });
}

#[test]
fn a_policy_file_is_refused_with_a_line_or_loads() {
    let seeds = [include_str!("../../tests/core/samples/policy.yaml")];
    Fuzzer { seeds: &seeds, words: WORDS, cases: 300, percent_parsed_min: 3 }
        .bytes(|bytes| is_loaded(Policy::from_source(Source::new("f", bytes), &Limits::default()), drop));
}
