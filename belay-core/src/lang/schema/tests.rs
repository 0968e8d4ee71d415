use serde_json::json;

use super::*;

#[test]
fn an_issue_names_the_place_and_never_the_value() {
    for rule in [json!({ "type": "integer" }), json!({ "enum": [1] }), json!({ "pattern": "^a" }), json!(false)] {
        let schema = Schema::compile(&json!({ "properties": { "pin": rule } })).unwrap();
        let issue = schema.check_value(&json!({ "pin": "hunter2" })).unwrap_err();
        assert!(issue.contains("/pin") && !issue.contains("hunter2"), "{issue}");
    }
}

#[test]
fn a_large_value_is_judged_in_full_and_explained_in_part() {
    let list = json!({ "type": "array", "items": { "type": "string" } });
    let [plain, either] =
        [&list, &json!({ "anyOf": [list, { "type": "null" }] })].map(|it| Schema::compile(it).unwrap());
    let [most, more] = [EXPLAINED_VALUES_MAX - 1, EXPLAINED_VALUES_MAX].map(|count| json!(vec![1; count]));
    assert_eq!((plain.issues_of_value(&most).len(), plain.issues_of_value(&more).len()), (ISSUES_MAX + 1, 1));
    assert!(plain.check_value(&more).unwrap_err().starts_with("at `/0`"));
    assert!(either.check_value(&more).unwrap_err().contains("too many to say which"));
    assert_eq!(either.check_value(&json!(vec![""; EXPLAINED_VALUES_MAX])), Ok(()));
}

#[test]
fn a_schema_has_at_most_64_levels() {
    let nested = |depth| Schema::compile(&(1..depth).fold(json!({}), |inner, _| json!({ "items": inner })));
    assert!(nested(64).is_ok() && nested(65).unwrap_err().contains("64 levels"));
}

#[test]
fn a_pattern_that_would_backtrack_for_ever_refuses_the_value() {
    for pattern in ["^(a+)+$", r"^(a|aa)+(?=b)\1$"] {
        let schema = Schema::compile(&json!({ "pattern": pattern })).unwrap();
        assert!(schema.check_value(&json!(format!("{}!", "a".repeat(200)))).is_err(), "{pattern}");
    }
}

#[test]
fn references_that_double_at_each_level_are_refused() {
    let doubling = |levels: usize| {
        let mut schema = json!({ "$ref": "#/$defs/0", "$defs": { levels.to_string(): { "type": "string" } } });
        for level in 0..levels {
            let next = json!({ "$ref": format!("#/$defs/{}", level + 1) });
            schema["$defs"][level.to_string()] = json!({ "anyOf": [next, next] });
        }
        Schema::compile(&schema)
    };
    assert!(doubling(8).unwrap().check_value(&json!(1)).is_err());
    assert!(doubling(40).unwrap_err().contains("`$ref`s"));
}

#[test]
fn a_schema_that_refers_to_itself_still_ends() {
    let looped = json!({ "type": "object", "allOf": [{ "$ref": "#" }] });
    assert!(Schema::compile(&looped).and_then(|schema| schema.check_value(&json!(1))).is_err());
    let tree = Schema::compile(&json!({ "type": "array", "items": { "$ref": "#" } })).unwrap();
    assert_eq!(tree.check_value(&json!([[[]]])), Ok(()));
    assert!(tree.check_value(&json!([[1]])).is_err());
}

fn nest(levels: usize, leaf: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..levels).fold(leaf, |inner, _| wrap(inner))
}

/// Definitions that each refer to the next, down to one that takes only a string.
fn chain(levels: usize, definition: impl Fn(usize) -> Value) -> Value {
    let mut definitions: Value = (0..=levels).map(|level| (format!("d {level}"), definition(level))).collect();
    let last = definitions[format!("d {levels}")].as_object_mut().unwrap();
    last.retain(|keyword, _| keyword.starts_with('$') && keyword != "$ref");
    last.insert("type".into(), "string".into());
    json!({ "$ref": "#/$defs/d%200", "$defs": definitions })
}

#[test]
fn doubling_is_refused_however_the_references_are_written() {
    for (naming, name, keyword, reference) in [
        ("$comment", "", "$ref", "#/%24defs/d%20N"),
        ("$anchor", "aN", "$ref", "#aN"),
        ("$anchor", "aN", "$dynamicRef", "#aN"),
        ("$dynamicAnchor", "aN", "$dynamicRef", "#aN"),
        ("$id", "aN", "$ref", "aN"),
        ("$id", "https://example.org/aN", "$ref", "https://EXAMPLE.org/x/../aN#"),
        ("$id", "urn:example:aN", "$ref", "urn:example:aN"),
    ] {
        let definition = |level: usize| {
            let next = json!({ keyword: reference.replace('N', &(level + 1).to_string()) });
            json!({ naming: name.replace('N', &level.to_string()), "anyOf": [next, next] })
        };
        let small = Schema::compile(&chain(4, definition)).unwrap();
        assert!(small.check_value(&json!("a")).is_ok() && !small.issues_of_value(&json!(1)).is_empty(), "{reference}");
        assert!(Schema::compile(&chain(40, definition)).unwrap_err().contains("`$ref`s"), "{reference}");
    }
}

#[test]
fn doubling_at_each_level_of_the_value_is_judged_and_not_explained() {
    for mut schema in [
        json!({ "$comment": { "$ref": "#" } }),
        json!({ "$comment": { "$ref": "#a" }, "$anchor": "a" }),
        json!({ "$comment": { "$dynamicRef": "#a" }, "$dynamicAnchor": "a" }),
        json!({
            "$comment": { "$recursiveRef": "#" },
            "$recursiveAnchor": true,
            "$schema": "https://json-schema.org/draft/2019-09/schema",
        }),
    ] {
        let reference = schema.as_object_mut().unwrap().remove("$comment");
        schema["type"] = "object".into();
        schema["anyOf"] = json!(vec![json!({ "properties": { "a": reference } }); 2]);
        let schema = Schema::compile(&schema).unwrap();
        let value = |levels, leaf| nest(levels, leaf, |inner| json!({ "a": inner }));
        assert_eq!(schema.check_value(&value(60, json!({}))), Ok(()));
        assert!(schema.check_value(&value(60, json!(1))).unwrap_err().contains("too many to say which"));
        assert!(schema.issues_of_value(&value(60, json!(1))).is_empty());
        assert_eq!(schema.issues_of_value(&value(3, json!(1)))[0].validator, "anyOf");
    }
}

#[test]
fn a_large_value_is_not_copied_into_the_error_of_each_alternative() {
    let schema = Schema::compile(&json!({ "anyOf": vec![json!({ "type": "null" }); 5_000] })).unwrap();
    assert_eq!(schema.issues_of_value(&json!("a")).len(), 1);
    assert!(schema.check_value(&json!("a".repeat(1 << 20))).unwrap_err().contains("too many to say which"));
}

#[test]
fn a_schema_that_takes_too_long_or_too_much_stack_to_compile_is_refused() {
    let pointer = |level: usize| json!({ "$ref": format!("#/$defs/d%20{}", level + 1) });
    let deep = |levels| chain(30, |level| nest(levels, pointer(level), |inner| json!({ "items": inner })));
    // The validator compiles a resource once for each way to it.
    let forks = chain(80, |level| {
        let next = |side: usize| json!({ "$ref": format!("r{}", (level / 2 * 2 + 2 + side).min(80)) });
        json!({ "$id": format!("r{level}"), "properties": { "left": next(0), "right": next(1) } })
    });
    let long = chain(5_000, |level| json!({ "items": pointer(level) }));
    let unevaluated = nest(30, json!({}), |inner| json!({ "anyOf": [inner], "unevaluatedProperties": false }));
    for schema in [deep(60), forks, long, unevaluated] {
        assert!(Schema::compile(&schema).unwrap_err().contains("simplify it"));
    }
    assert!(Schema::compile(&deep(13)).is_ok());
}

#[test]
fn a_value_that_would_overflow_the_stack_is_refused() {
    let mut schema = chain(500, |level| json!({ "$ref": format!("#/$defs/d%20{}", level + 1), "minItems": 0 }));
    schema["$defs"]["d 500"] = json!({ "type": "array", "items": { "$ref": "#" } });
    let schema = Schema::compile(&schema).unwrap();
    assert_eq!(schema.check_value(&json!([[]])), Ok(()));
    assert!(schema.check_value(&json!([1])).unwrap_err().starts_with("at `/0`"));
    let deep = nest(100, json!([]), |inner| json!([inner]));
    assert!(
        schema.check_value(&deep).unwrap_err().contains("inside one another")
            && schema.issues_of_value(&deep).is_empty()
    );
}

#[test]
fn resources_that_refer_to_each_other_and_the_standards_own_schemas_are_usable() {
    let node = json!({ "$id": "node", "type": "object", "properties": { "tree": { "$ref": "tree" } } });
    let tree = json!({ "$id": "https://example.org/tree", "items": { "$ref": "node" }, "$defs": { "node": node } });
    let tree = Schema::compile(&tree).unwrap();
    assert!(tree.check_value(&json!([{ "tree": [{}, 1] }])).unwrap_err().starts_with("at `/0/tree/1`"));
    for standard in ["https://json-schema.org/draft/2020-12/schema", "http://json-schema.org/draft-07/schema#"] {
        let schema = Schema::compile(&json!({ "$ref": standard })).unwrap();
        assert_eq!(schema.check_value(&json!({ "items": { "type": "string" } })), Ok(()));
        assert!(!schema.issues_of_value(&json!({ "items": { "type": 3 } })).is_empty());
    }
}

impl Schema {
    fn check_value(&self, value: &Value) -> Result<(), String> {
        self.check(&value.into())
    }

    fn issues_of_value(&self, value: &Value) -> Box<[SchemaIssue]> {
        self.issues(&value.into())
    }
}
