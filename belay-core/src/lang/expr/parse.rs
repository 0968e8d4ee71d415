//! Turns tokens into a tree, and refuses what the file's version or the place does not allow.
//!
//! From loosest to tightest: `or`, `and`, `not`, comparisons, `+` and `-`, `*` and `/`.

use std::iter::Peekable;
use std::vec;

use super::lex::{Token, tokens};
use super::{ArithmeticOperator, Comparison, Edition, Function, Grammar, Node, Path, Root, Segment};
use crate::base::exact::Json;
use crate::lang::source::choices;

const CONTEXT_KEYS: [&str; 5] = ["session_id", "step_seq", "timestamp", "principal", "scope"];

type Parsed<T = Node> = Result<T, String>;

pub(super) fn parse(text: &str, grammar: Grammar<'_>) -> Parsed<(Node, Vec<Path>)> {
    let bytes_max = grammar.limits.expression_bytes_max;
    if text.len() > bytes_max {
        return Err(format!("it is longer than {bytes_max} bytes (`expression_bytes_max`); shorten it"));
    }
    let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), grammar, depth: 0, paths: Vec::new() };
    let node = parser.any()?;
    match parser.tokens.next() {
        Some((_, spelling)) => {
            Err(format!("`{spelling}` follows a complete expression; an operator is missing, or text needs `concat`"))
        }
        None => Ok((node, parser.paths)),
    }
}

/// A recursive descent parser for one expression.
struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<(Token<'a>, &'a str)>>,
    grammar: Grammar<'a>,
    /// The current nesting, which `expression_depth_max` limits.
    depth: usize,
    /// The paths that were parsed so far.
    paths: Vec<Path>,
}

impl Parser<'_> {
    fn any(&mut self) -> Parsed {
        self.chain("or", Self::all, Node::Any)
    }

    fn all(&mut self) -> Parsed {
        self.chain("and", Self::negation, Node::All)
    }

    fn chain(&mut self, word: &str, part: fn(&mut Self) -> Parsed, join: fn(Vec<Node>) -> Node) -> Parsed {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        Ok(<[Node; 1]>::try_from(parts).map_or_else(join, |[only]| only))
    }

    fn negation(&mut self) -> Parsed {
        if self.eat("not") { Ok(Node::Not(Box::new(self.nested(Self::negation)?))) } else { self.comparison() }
    }

    fn comparison(&mut self) -> Parsed {
        let left = self.sum()?;
        let unequal =
            if self.grammar.edition == Edition::V1 { Comparison::UnequalOrMissing } else { Comparison::Unequal };
        let known = [
            ("==", Comparison::Equal),
            ("!=", unequal),
            ("<", Comparison::Less),
            ("<=", Comparison::LessOrEqual),
            (">", Comparison::Greater),
            (">=", Comparison::GreaterOrEqual),
            ("in", Comparison::In),
        ];
        let Some((symbol, comparison)) = known.into_iter().find(|(symbol, _)| self.eat(symbol)) else {
            return Ok(left);
        };
        if matches!(symbol, "<=" | ">=") {
            self.needs_v2(symbol)?;
        }
        Ok(Node::Compare(Box::new([left, self.sum()?]), comparison))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic([("+", ArithmeticOperator::Add), ("-", ArithmeticOperator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic([("*", ArithmeticOperator::Multiply), ("/", ArithmeticOperator::Divide)], Self::operand)
    }

    fn arithmetic(&mut self, known: [(&str, ArithmeticOperator); 2], part: fn(&mut Self) -> Parsed) -> Parsed {
        let first = part(self)?;
        let mut rest = Vec::new();
        while let Some((symbol, operator)) = known.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            self.needs_v2(symbol)?;
            rest.push((operator, part(self)?));
        }
        Ok(if rest.is_empty() { first } else { Node::Arithmetic(Box::new(first), rest) })
    }

    fn operand(&mut self) -> Parsed {
        let (token, spelling) = self.tokens.next().ok_or("it ends where a value should follow")?;
        match token {
            Token::Number(digits) => number(digits),
            Token::Text(text) => Ok(Node::Literal(text.into())),
            Token::Root(name) => self.path(name),
            Token::Word("true") => Ok(Node::Literal(true.into())),
            Token::Word("false") => Ok(Node::Literal(false.into())),
            Token::Word("null") => Ok(Node::Literal(Json::Null)),
            Token::Word(name) => self.call(name),
            Token::Symbol("-") => self.negative(),
            Token::Symbol("[") => self.needs_v2("[").and_then(|()| self.list("]")).map(Node::List),
            Token::Symbol(open @ ("(" | "$(")) => {
                if open == "$(" {
                    self.needs_v2(open)?;
                }
                let inner = self.nested(Self::any)?;
                self.expect(")").map(|()| inner)
            }
            Token::Symbol(_) | Token::Member(_) => Err(format!("`{spelling}` stands where a value should")),
        }
    }

    fn negative(&mut self) -> Parsed {
        if let Some((_, digits)) = self.tokens.next_if(|(token, _)| matches!(token, Token::Number(_))) {
            return number(&format!("-{digits}"));
        }
        self.needs_v2("-")?;
        let operand = self.nested(Self::operand)?;
        Ok(Node::Arithmetic(Box::new(Node::Literal(0_u64.into())), vec![(ArithmeticOperator::Subtract, operand)]))
    }

    fn call(&mut self, name: &str) -> Parsed {
        if !self.eat("(") {
            return Err(format!(
                "`{name}` means nothing alone; quote text, and start a path with a root such as `$args`"
            ));
        }
        let arguments = self.list(")")?;
        let function = Function::compile(name, &arguments)?;
        if !matches!(function, Function::Coalesce) {
            self.needs_v2(name)?;
        }
        Ok(Node::Call(function, arguments))
    }

    fn list(&mut self, close: &str) -> Parsed<Vec<Node>> {
        let mut items = Vec::new();
        if self.eat(close) {
            return Ok(items);
        }
        loop {
            items.push(self.nested(Self::any)?);
            if !self.eat(",") {
                return self.expect(close).map(|()| items);
            }
        }
    }

    fn path(&mut self, name: &str) -> Parsed {
        let allowed = |root: &Root| self.grammar.roots.contains(root) || (*root == Root::Item && self.grammar.in_each);
        let Some(root) = Root::ALL.into_iter().filter(allowed).find(|root| root.name() == name) else {
            let names: Vec<_> = Root::ALL.into_iter().filter(allowed).map(Root::name).collect();
            let dollar = if name == "$" { " (a literal dollar is `$$`, in version 0.2)" } else { "" };
            return Err(format!("`{name}` is not available here{dollar}; {}", choices(name, &names)));
        };
        let mut path = Path { root, segments: Vec::new() };
        while let Some(segment) = self.segment()? {
            path.segments.push(segment);
        }
        let known = match root {
            Root::State => self.grammar.captures,
            Root::Context => Some(&CONTEXT_KEYS[..]),
            Root::Error => Some(&["message"][..]),
            _ => None,
        };
        if let Some((key, known)) = path.first_key().zip(known).filter(|(key, known)| !known.contains(key)) {
            let remedy =
                if known.is_empty() { "add a capture with that `as` before it".into() } else { choices(key, known) };
            return Err(format!("`{name}` has no `{key}`; {remedy}"));
        }
        self.paths.push(path.clone());
        Ok(Node::Path(path))
    }

    fn segment(&mut self) -> Parsed<Option<Segment>> {
        if let Some((Token::Member(key), _)) = self.tokens.next_if(|(token, _)| matches!(token, Token::Member(_))) {
            // Version 0.1's grammar leaves these names out, to keep Python's internals out of reach.
            if key.starts_with("__") || key.ends_with("__") {
                self.needs_v2(key)?;
            }
            return Ok(Some(Segment::Key(key.into())));
        }
        if !self.eat("[") {
            return Ok(None);
        }
        self.needs_v2("[")?;
        let segment = match self.tokens.next() {
            Some((Token::Symbol("*"), _)) => Some(Segment::Every),
            Some((Token::Text(key), _)) => Some(Segment::Key(key)),
            Some((Token::Number(digits), _)) => digits.parse().ok().map(Segment::Index),
            _ => None,
        };
        let segment = segment.ok_or("between `[` and `]` goes a whole number, a quoted name or `*`")?;
        self.expect("]").map(|()| Some(segment))
    }

    fn nested(&mut self, part: fn(&mut Self) -> Parsed) -> Parsed {
        let depth_max = self.grammar.limits.expression_depth_max;
        if self.depth == depth_max {
            return Err(format!("it is nested deeper than {depth_max} levels (`expression_depth_max`); flatten it"));
        }
        self.depth += 1;
        let node = part(self);
        self.depth -= 1;
        node
    }

    /// Takes the next token if it is this symbol or word. Quoted text never matches, because its spelling has the
    /// quotes.
    fn eat(&mut self, wanted: &str) -> bool {
        self.tokens.next_if(|(_, spelling)| *spelling == wanted).is_some()
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(format!("a `{wanted}` is missing")) }
    }

    fn needs_v2(&self, what: &str) -> Parsed<()> {
        match self.grammar.edition {
            Edition::V1 => Err(format!("`{what}` is not in version 0.1; set the version to \"0.2\"")),
            Edition::V2 => Ok(()),
        }
    }
}

fn number(digits: &str) -> Parsed {
    Json::parse(digits.as_bytes()).ok().filter(|number| number.to_decimal().is_some()).map(Node::Literal).ok_or_else(
        || format!("`{digits}` is not a number of at most 28 digits; write one such as `7` or `0.5`, or quote it"),
    )
}
