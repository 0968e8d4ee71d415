use proptest::prelude::*;

use super::Dialect::{Postgres, Sqlite};
use super::*;

fn rendered(text: &str, dialect: Dialect) -> Result<String, String> {
    Ok(Statement::parse(text, dialect)?.render(|number| format!("<{number}>")).replace(" <", "<").replace("> ", ">"))
}

#[test]
fn a_parameter_is_found_only_outside_quotes_and_comments() {
    for (dialect, inert) in [
        (Sqlite, "';:x' '' 'it''s :x' \":x;\" `:x;'` [:x;'] -- :x;\r:x\n /* /* :x; */ '\\' a$b"),
        (Postgres, "';:x' \":x;\" $$:x;'$$ $é$ $$ :x; $é$ E'\\';:x''\\'' '\\' /* /* */ :x; */ a::text b[lo:hi] c ? d"),
    ] {
        let text = format!("delete {inert} :a = :é_1 + :a; -- done\n;");
        assert_eq!(rendered(&text, dialect).unwrap(), format!("delete {inert} <0> = <1> + <0>"));
    }
    assert_eq!(
        rendered("SELECT :a::int -- end", Postgres).unwrap(),
        "SELECT count(*) FROM (SELECT <0>::int) AS counted"
    );
}

#[test]
fn the_verb_is_that_of_the_main_statement() {
    for (text, verb) in [
        ("/* delete */ Select 1", Verb::Select),
        ("WITH old(id) AS (SELECT (replace(a, 'x', '')) FROM t FOR UPDATE) DELETE FROM t", Verb::Delete),
        ("WITH merge AS (SELECT 1), b AS (VALUES (1)) UPDATE t SET a = (SELECT 1)", Verb::Update),
    ] {
        assert_eq!(Statement::parse(text, Postgres).unwrap().verb(), verb, "{text}");
    }
}

#[test]
fn anything_but_one_select_update_or_delete_is_refused() {
    for (text, why) in [
        (" ; -- nothing", "it is empty"),
        ("DELETE FROM t; COMMIT", "several statements"),
        ("COMMIT", "another kind"),
        ("'select'", "another kind"),
        ("INSERT INTO t SELECT 1", "another kind"),
        ("WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a", "another kind"),
        ("WITH a AS (SELECT 1) REPLACE INTO t SELECT * FROM a", "another kind"),
        ("WITH a AS (DELETE FROM t RETURNING 1) SELECT 1", "its WITH changes rows"),
        ("WITH a AS (WITH b AS (SELECT 1) UPDATE t SET c = 1) SELECT 1", "its WITH changes rows"),
        ("SELECT 1) AS a, (SELECT 2", "parentheses"),
        ("SELECT 'a", "not closed"),
        ("SELECT 1 /* a", "not closed"),
        ("SELECT $1", "write `:name`"),
        ("SELECT 1\0", "no NUL"),
    ] {
        for dialect in [Sqlite, Postgres] {
            assert!(rendered(text, dialect).unwrap_err().contains(why), "{text} in {dialect:?}");
        }
    }
    // What one database reads as a quote or a comment, the other may run.
    assert!(rendered("SELECT 1 /* /* */; COMMIT; /* */ -- */", Sqlite).unwrap_err().contains("several"));
    assert!(rendered("SELECT a[1; COMMIT; 1]", Postgres).unwrap_err().contains("several"));
}

proptest! {
    #[test]
    fn no_text_panics(text in r#"(with |select |delete )([-/*$:;'"`\[\]()\\eé1 \n]|select|update){0,24}"#) {
        for dialect in [Sqlite, Postgres] {
            prop_assert!(rendered(&text, dialect).ok().is_none_or(|sql| !sql.ends_with(';')));
        }
    }
}
