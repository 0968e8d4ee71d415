//! A schema as the graph of its rules, with every reference resolved.
//!
//! References can make a short schema cost any amount of time and memory, and the validator has no
//! limit of its own. So the graph is built first, within limits, and says what the validator would do.
//!
//! References are resolved by the validator's own resolver, so that no way of writing one is missed.
//! Where the two may differ, such as on a keyword that a draft ignores, the graph has too many rules
//! and never too few.

use std::collections::BTreeMap;

use referencing::{Draft, List, Registry, Resolver, Retrieve, Uri, uri};
use serde_json::Value;

/// The most rules that are compiled, and the most that all references apply to one value.
const RULES_MAX: usize = 250_000;
/// The most subschemas that are referred to. Compiling takes time by the square of their number.
const TARGETS_MAX: usize = 2_000;
/// The validator compiles the root and eight targets inside one another on its stack, and queues the next.
const STACKED_TARGETS: usize = 9;
/// The most levels of rules that so many targets may have together.
const STACKED_LEVELS_MAX: usize = 128;
/// `unevaluatedProperties` and `unevaluatedItems` run the rules beside them again, up to this many times in all.
const UNEVALUATED_RUNS: usize = 3;
/// A rule with more bytes than this counts as several.
const RULE_BYTES: usize = 400;
/// What the validator takes as the address of a schema that has no `$id`.
const DEFAULT_BASE: &str = "json-schema:///";
/// These cannot fail, or fail without being copied into the error.
const NEVER_COPIED: [&str; 7] = ["$comment", "default", "description", "enum", "examples", "title", "type"];

/// An index into [`Graph::rules`].
pub(super) type RuleId = usize;
pub(super) const ROOT: RuleId = 0;

/// The rules of one schema. The first is the root.
#[derive(Debug)]
pub(super) struct Graph {
    pub(super) rules: Vec<Rule>,
    /// The sum of the rules' `runs`.
    pub(super) runs: usize,
    /// The longest chain of rules that apply each other to the same value.
    pub(super) chain_max: usize,
}

/// One subschema, and those that it applies.
#[derive(Debug, Default)]
pub(super) struct Rule {
    /// Applied to the same value, as by `$ref` or `allOf`.
    pub(super) same_value: Vec<RuleId>,
    /// Applied to the same value by `anyOf` or `oneOf`, whose errors hold those of their alternatives.
    pub(super) alternatives: Vec<RuleId>,
    /// Applied to the member of that name.
    pub(super) properties: BTreeMap<String, RuleId>,
    /// May be applied to any member of an object.
    pub(super) members: Vec<RuleId>,
    /// Applied to the name of each member.
    pub(super) names: Vec<RuleId>,
    /// May be applied to any item of an array.
    pub(super) items: Vec<RuleId>,
    /// How many times it may run on one value, for each run of the target that it is written in.
    pub(super) runs: usize,
    /// About how many errors it can make on one value, where a large error counts as several.
    pub(super) errors: usize,
    /// The longest chain of rules that it applies to the same value, itself included. It is greater
    /// than that of any rule in the chain.
    pub(super) chain: usize,
}

/// How a rule applies another.
#[derive(Clone, Copy)]
enum Edge<'a> {
    SameValue,
    Alternative,
    Property(&'a str),
    Member,
    Name,
    Item,
}

/// A subschema, with what its references are resolved against.
struct Subschema<'a> {
    schema: &'a Value,
    resolver: Resolver<'a>,
    draft: Draft,
}

/// Where a rule is written.
#[derive(Clone, Copy)]
struct Position {
    /// The root, or the target of a reference, that it is in.
    target: RuleId,
    /// Its level in that target, from 1.
    level: usize,
    /// As [`Rule::runs`].
    runs: usize,
}

/// The resources, each a schema with an `$id`, that were passed on the way to a subschema.
type DynamicScope = List<Uri<String>>;

/// Work that [`GraphBuilder`] has still to do. An explicit stack keeps a deep schema from overflowing the real one.
enum Task<'a> {
    /// A rule has a subschema.
    Descend(RuleId, Edge<'a>, Subschema<'a>, Position),
    /// A rule has a reference.
    Follow(RuleId, Subschema<'a>),
    /// All that the target of a reference leads to has been added.
    Leave(*const Value),
}

/// Builds a [`Graph`]. A *target* is the root, or a subschema that a reference leads to.
#[derive(Default)]
struct GraphBuilder<'a> {
    rules: Vec<Rule>,
    tasks: Vec<Task<'a>>,
    /// The validator compiles a target once for each scope that it is reached in.
    targets: BTreeMap<(*const Value, Vec<String>), RuleId>,
    /// The targets that lead to the current subschema. A reference to one of them closes a cycle.
    open: BTreeMap<*const Value, Vec<(DynamicScope, RuleId)>>,
    /// The levels of rules in each target.
    levels: BTreeMap<RuleId, usize>,
    /// The target of each reference.
    referred: Vec<RuleId>,
    /// An estimate of the memory that the compiled schema takes.
    bytes: usize,
}

/// Refuses every reference to another document.
struct Offline;

impl Retrieve for Offline {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Err(format!("Retrieval is disabled, cannot fetch {uri}").into())
    }
}

impl Graph {
    /// The error gives the cause and the remedy.
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        let unresolved = |error: referencing::Error| {
            let cause = super::cut(&error.to_string());
            format!("this is not a usable JSON Schema ({cause}); copy what it refers to into `$defs`")
        };
        let draft = Draft::default().detect(schema);
        let resource = draft.create_resource_ref(schema);
        let base = uri::from_str(resource.id().unwrap_or(DEFAULT_BASE).trim_end_matches('#')).map_err(unresolved)?;
        let registry = Registry::new().add(base.as_str(), resource).map_err(unresolved)?;
        let registry = registry
            .retriever(Offline)
            .draft(draft)
            .retrieve_known_draft_meta_schemas(true)
            .skip_ignored_conditionals();
        let registry = registry.prepare().map_err(unresolved)?;

        let root = Subschema { schema, resolver: registry.resolver(base), draft };
        GraphBuilder::default().build(root).ok_or_else(|| {
            format!(
                "its `$ref`s go in a circle, nest too deep, or lead to over {TARGETS_MAX} subschemas, \
                 or it makes over {RULES_MAX} rules; simplify it"
            )
        })
    }
}

impl Rule {
    fn applied_to_same_value(&self) -> impl Iterator<Item = RuleId> {
        self.same_value.iter().chain(&self.alternatives).copied()
    }
}

/// Each method that returns an `Option` gives `None` when the schema is past a limit.
impl<'a> GraphBuilder<'a> {
    fn build(mut self, root: Subschema<'a>) -> Option<Graph> {
        self.add_target(root)?;
        while let Some(task) = self.tasks.pop() {
            match task {
                Task::Descend(parent, edge, located, position) => {
                    let child = self.add_rule(located, position)?;
                    self.link(parent, edge, child);
                }
                Task::Follow(parent, located) => {
                    let target = self.add_target(located)?;
                    self.link(parent, Edge::SameValue, target);
                    self.referred.push(target);
                }
                Task::Leave(target) => {
                    self.open.entry(target).or_default().pop();
                }
            }
        }
        let applied = self.measure_chains()?;
        let total = self.referred.iter().map(|target| applied[*target]).fold(0, usize::saturating_add);
        let mut levels: Vec<usize> = self.levels.into_values().collect();
        levels.sort_unstable();
        let stacked_levels: usize = levels.iter().rev().take(STACKED_TARGETS).sum();
        if total > RULES_MAX || stacked_levels > STACKED_LEVELS_MAX {
            return None;
        }
        let runs = self.rules.iter().map(|rule| rule.runs).sum();
        let chain_max = self.rules.iter().map(|rule| rule.chain).max()?;
        Some(Graph { rules: self.rules, runs, chain_max })
    }

    fn add_target(&mut self, target: Subschema<'a>) -> Option<RuleId> {
        let address = std::ptr::from_ref(target.schema);
        let scope = target.resolver.dynamic_scope();
        let scope_bytes: usize = scope.iter().map(|uri| RULE_BYTES / 8 + uri.as_str().len()).sum();
        let times_open = self.open.get(&address).map_or(0, Vec::len);
        self.charge(scope_bytes.saturating_mul(1 + times_open))?;
        let key = (address, scope.iter().map(|uri| uri.as_str().to_owned()).collect());
        if let Some(known) = self.targets.get(&key) {
            return Some(*known);
        }
        let open = self.open.entry(address).or_default();
        if let Some((_, id)) = open.iter().rfind(|(outer, _)| target.resolver.binds_dynamic_anchors_like(outer)) {
            return Some(*id);
        }
        if self.targets.len() > TARGETS_MAX {
            return None;
        }
        let id = self.rules.len();
        open.push((scope, id));
        self.targets.insert(key, id);
        self.tasks.push(Task::Leave(address));
        self.add_rule(target, Position { target: id, level: 1, runs: 1 })
    }

    /// Adds a rule, and a task for each that it applies.
    fn add_rule(&mut self, Subschema { schema, resolver, draft }: Subschema<'a>, position: Position) -> Option<RuleId> {
        let id = self.rules.len();
        let base_bytes = resolver.base_uri().as_str().len();
        self.charge(RULE_BYTES * position.runs + base_bytes)?;
        let levels = self.levels.entry(position.target).or_default();
        *levels = position.level.max(*levels);
        let has_unevaluated = schema.get("unevaluatedProperties").or(schema.get("unevaluatedItems")).is_some();
        let mut copied_bytes = 0;
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let subschemas = subschemas(keyword, value);
            let is_container = !subschemas.is_empty() || keyword == "$defs" || keyword == "definitions";
            // The error of a `not` holds its whole subschema.
            if !is_container || keyword == "not" {
                let bytes = super::cost::bytes(&value.into());
                self.charge(bytes / 8)?;
                if !NEVER_COPIED.contains(&keyword.as_str()) {
                    copied_bytes += bytes;
                }
            }
            for (edge, schema) in subschemas {
                let mut position = Position { level: position.level + 1, ..position };
                match edge {
                    Edge::Property(name) => self.charge(name.len())?,
                    Edge::SameValue | Edge::Alternative | Edge::Item if has_unevaluated => {
                        position.runs *= UNEVALUATED_RUNS;
                    }
                    _ => {}
                }
                let draft = draft.detect(schema);
                // What cannot be resolved, here or below, is for the validator to refuse or to ignore.
                if let Ok(resolver) = resolver.descend_into(draft.create_resource_ref(schema)) {
                    self.tasks.push(Task::Descend(id, edge, Subschema { schema, resolver, draft }, position));
                }
            }
            let resolved = match (keyword.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef", Some("")) => continue,
                ("$ref", Some(reference)) => resolver.lookup(reference),
                ("$dynamicRef", Some(reference)) => resolver.lookup_dynamic_ref(reference),
                ("$recursiveRef", Some(_)) => resolver.lookup_recursive_ref(),
                _ => continue,
            };
            if let Ok(resolved) = resolved {
                let (schema, resolver, draft) = resolved.into_inner();
                self.tasks.push(Task::Follow(id, Subschema { schema, resolver, draft }));
            }
        }
        let list_length = |list: &Value| list.as_array().map_or(0, Vec::len);
        let dependent = ["dependentRequired", "dependencies"].into_iter().filter_map(|key| schema[key].as_object());
        let required = dependent.flat_map(|lists| lists.values()).chain([&schema["required"]]);
        self.rules.push(Rule {
            runs: position.runs,
            errors: 1 + required.map(list_length).sum::<usize>() + copied_bytes / RULE_BYTES,
            ..Rule::default()
        });
        Some(id)
    }

    fn charge(&mut self, bytes: usize) -> Option<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        (self.bytes <= RULES_MAX * RULE_BYTES).then_some(())
    }

    fn link(&mut self, parent: RuleId, edge: Edge<'_>, child: RuleId) {
        let rule = &mut self.rules[parent];
        match edge {
            Edge::SameValue => rule.same_value.push(child),
            Edge::Alternative => rule.alternatives.push(child),
            Edge::Property(name) => {
                rule.properties.insert(name.to_owned(), child);
            }
            Edge::Member => rule.members.push(child),
            Edge::Name => rule.names.push(child),
            Edge::Item => rule.items.push(child),
        }
    }

    /// Sets each rule's `chain`, and returns how many rules each applies to the same value, by all paths.
    /// It is a topological sort, which fails if rules apply each other to the same value in a circle.
    fn measure_chains(&mut self) -> Option<Vec<usize>> {
        let count = self.rules.len();
        let mut parents = vec![Vec::new(); count];
        let mut unmeasured = vec![0_usize; count];
        for (id, rule) in self.rules.iter().enumerate() {
            for child in rule.applied_to_same_value() {
                parents[child].push(id);
                unmeasured[id] += 1;
            }
        }
        let mut applied = vec![1_usize; count];
        let mut ready: Vec<RuleId> = (0..count).filter(|id| unmeasured[*id] == 0).collect();
        while let Some(id) = ready.pop() {
            let longest = self.rules[id].applied_to_same_value().map(|child| self.rules[child].chain).max();
            self.rules[id].chain = 1 + longest.unwrap_or(0);
            for &parent in &parents[id] {
                applied[parent] = applied[parent].saturating_add(applied[id]);
                unmeasured[parent] -= 1;
                if unmeasured[parent] == 0 {
                    ready.push(parent);
                }
            }
        }
        unmeasured.iter().all(|left| *left == 0).then_some(applied)
    }
}

/// Lists the subschemas that a keyword of any draft applies.
fn subschemas<'a>(keyword: &str, value: &'a Value) -> Vec<(Edge<'a>, &'a Value)> {
    let listed = |edge: Edge<'a>| -> Vec<_> {
        let schemas = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        schemas.iter().map(|schema| (edge, schema)).collect()
    };
    let named = value.as_object().into_iter().flatten();
    match keyword {
        "allOf" | "not" | "if" | "then" | "else" => listed(Edge::SameValue),
        "anyOf" | "oneOf" => listed(Edge::Alternative),
        "dependentSchemas" | "dependencies" => named.map(|(_, schema)| (Edge::SameValue, schema)).collect(),
        "properties" => named.map(|(name, schema)| (Edge::Property(name), schema)).collect(),
        "patternProperties" => named.map(|(_, schema)| (Edge::Member, schema)).collect(),
        "additionalProperties" | "unevaluatedProperties" => listed(Edge::Member),
        "propertyNames" => listed(Edge::Name),
        "items" | "prefixItems" | "additionalItems" | "unevaluatedItems" | "contains" => listed(Edge::Item),
        _ => Vec::new(),
    }
}
