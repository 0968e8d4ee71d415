//! Shows several servers as one: merges their prompts and resources, and finds the server that a request is for.
//!
//! A server that is down or slow is left out of a list, and never fails it.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use belay::exact::Json;
use belay::named;
use futures_util::future::join_all;
use rmcp::ErrorData;
use serde_json::json;
use tokio::time::timeout;

use crate::caller::Caller;
use crate::input::{Asker, Offers};
use crate::protocol::{LogLevel, Object, lock, object, unique_number};
use crate::upstream::{LinkError, Outgoing, Subscription, Upstream};

/// How long a request that concerns all servers waits for one that is starting.
const START_WAIT: Duration = Duration::from_secs(3);
/// How long such a request waits for the answer of one that runs.
const ANSWER_WAIT: Duration = Duration::from_secs(10);

/// A list that is merged.
struct List {
    method: &'static str,
    capability: &'static str,
    /// The member of a page that holds the entries.
    key: &'static str,
    /// The member that tells entries apart.
    id: &'static str,
}

const PROMPTS: List = List { method: "prompts/list", capability: "prompts", key: "prompts", id: "name" };
const RESOURCES: List = List { method: "resources/list", capability: "resources", key: "resources", id: "uri" };
const TEMPLATES: List =
    List { method: "resources/templates/list", capability: "resources", key: "resourceTemplates", id: "uriTemplate" };

/// The servers behind a proxy. One without a name comes first.
pub(super) struct Servers {
    members: Vec<Member>,
    /// What the servers know this proxy by.
    proxy: u64,
}

pub(super) struct Member {
    pub(super) name: Option<String>,
    pub(super) upstream: Upstream,
    /// The URIs in its last list of resources.
    uris: Mutex<HashSet<String>>,
    /// The URI templates in its last list of those.
    templates: Mutex<HashSet<String>>,
}

impl Servers {
    pub(super) fn new(unnamed: Option<Upstream>, named: Vec<(String, Upstream)>) -> Self {
        let member = |name, upstream| Member { name, upstream, uris: Mutex::default(), templates: Mutex::default() };
        let named = named.into_iter().map(|(name, upstream)| member(Some(name), upstream));
        let members: Vec<_> = unnamed.map(|upstream| member(None, upstream)).into_iter().chain(named).collect();
        let proxy = unique_number();
        for member in &members {
            member.upstream.join(proxy);
        }
        Self { members, proxy }
    }

    /// Tells each server what a client offers.
    pub(super) fn introduce(&self, offers: &Offers, only: Option<&Asker>) {
        for member in self.iter() {
            member.upstream.introduce(self.proxy, offers, only);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }

    pub(super) fn named(&self) -> impl Iterator<Item = &Member> {
        self.iter().filter(|member| member.name.is_some())
    }

    pub(super) fn unnamed(&self) -> Option<&Upstream> {
        self.members.first().filter(|member| member.name.is_none()).map(|member| &member.upstream)
    }

    pub(super) fn has_names(&self) -> bool {
        self.named().next().is_some()
    }

    /// Returns the server of a tool or a prompt, and what that server calls it.
    pub(super) fn split<'a>(&self, qualified: &'a str) -> Option<(&Member, &'a str)> {
        self.iter().filter_map(|member| Some((member, member.bare(qualified)?))).min_by_key(|(_, bare)| bare.len())
    }

    /// Gives the servers that are starting a moment to finish.
    pub(super) async fn wait_for_start(&self) {
        join_all(self.iter().map(async |member| match member.name {
            Some(_) => drop(timeout(START_WAIT, member.upstream.started()).await),
            None => drop(member.upstream.started().await),
        }))
        .await;
    }

    /// Joins the instructions of the servers that have started, each under its name.
    pub(super) fn instructions(&self) -> Option<String> {
        let parts = self.iter().filter_map(|member| {
            let text = member.upstream.server_info()?.instructions?;
            Some(match &member.name {
                Some(name) => format!("Server `{name}`, whose tools and prompts start with `{name}__`:\n{text}"),
                None => text,
            })
        });
        Some(parts.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
    }

    /// Answers a request about prompts or resources.
    pub(super) async fn read(&self, method: &str, mut params: Object, caller: &Caller) -> Result<Object, ErrorData> {
        if let Some(upstream) = self.unnamed().filter(|_| !self.has_names()) {
            return Ok(request(upstream, method, params, caller).await?);
        }
        if let Some(list) = [PROMPTS, RESOURCES, TEMPLATES].iter().find(|list| list.method == method) {
            if params.get("cursor").is_some_and(|cursor| !cursor.is_null() && cursor != "") {
                return Err(ErrorData::invalid_params("the list is on one page; ask again without a cursor", None));
            }
            return Ok(Object::from_iter([(list.key, self.merge(list).await)]));
        }
        let is_completion = method == "completion/complete";
        let subject = match params.get_mut("ref").and_then(Json::as_object_mut) {
            Some(reference) if is_completion => reference,
            _ => &mut params,
        };
        let is_prompt = method == "prompts/get" || subject.get("type").is_some_and(|kind| kind == "ref/prompt");
        let candidates = if is_prompt && method != "resources/read" {
            vec![self.take_prompt(subject)?]
        } else {
            let uri = subject.get("uri").and_then(Json::as_str);
            self.candidates(uri.ok_or_else(|| ErrorData::invalid_params("`uri` must be text", None))?).await
        };
        let mut first_error = None;
        for member in candidates {
            if is_completion && !member.offers("completions") {
                return Ok(object(json!({ "completion": { "values": [] } })));
            }
            match request(&member.upstream, method, params.clone(), caller).await {
                Ok(answer) => return Ok(answer),
                Err(error) => first_error = first_error.or(Some(error.into())),
            }
        }
        Err(first_error.unwrap_or_else(|| ErrorData::resource_not_found("no server has such a resource", None)))
    }

    pub(super) async fn subscribe(&self, uri: &str) -> Result<Vec<Subscription>, LinkError> {
        if let Some(upstream) = self.unnamed().filter(|_| !self.has_names()) {
            return Ok(vec![upstream.subscribe(uri).await?]);
        }
        let mut subscriptions = Vec::new();
        let mut refusal = LinkError::NotSent("no server that has this resource takes subscriptions".to_owned());
        for member in self.candidates(uri).await {
            if member.upstream.server_info().is_some_and(|info| info.capabilities["resources"]["subscribe"] == true) {
                match member.upstream.subscribe(uri).await {
                    Ok(subscription) => subscriptions.push(subscription),
                    Err(error) => refusal = error,
                }
            }
        }
        if subscriptions.is_empty() { Err(refusal) } else { Ok(subscriptions) }
    }

    pub(super) async fn set_level(&self, level: LogLevel) -> Result<(), LinkError> {
        if let Some(upstream) = self.unnamed().filter(|_| !self.has_names()) {
            return upstream.set_level(level).await;
        }
        join_all(self.iter().map(async |member| {
            member.upstream.remember_level(level);
            if member.upstream.is_running() && member.offers("logging") {
                timeout(ANSWER_WAIT, member.upstream.set_level(level)).await.ok();
            }
        }))
        .await;
        Ok(())
    }

    /// Replaces a prompt's name with the one that its server knows, and returns that server.
    fn take_prompt(&self, holder: &mut Object) -> Result<&Member, ErrorData> {
        let name = holder.remove("name").unwrap_or_default();
        let (member, bare) = name.as_str().and_then(|name| self.split(name)).ok_or_else(|| {
            ErrorData::invalid_params("there is no such prompt; a prompt's name starts with its server's", None)
        })?;
        holder.insert("name", bare);
        Ok(member)
    }

    /// Lists the entries of all servers. Of two with one URI, the earlier server's is kept.
    async fn merge(&self, list: &List) -> Vec<Json> {
        let mut seen = HashSet::new();
        let entries = join_all(self.iter().map(|member| member.list(list))).await.into_iter().flatten();
        entries.filter(|entry| seen.insert(entry[list.id].to_string())).collect()
    }

    /// Returns the server that a URI belongs to. If no list says, as for a link in a tool's result, it returns each
    /// running server that has resources.
    async fn candidates(&self, uri: &str) -> Vec<&Member> {
        if let Some(owner) = self.owner(uri) {
            return vec![owner];
        }
        tokio::join!(self.merge(&RESOURCES), self.merge(&TEMPLATES));
        match self.owner(uri) {
            Some(owner) => vec![owner],
            None => self.iter().filter(|member| member.upstream.is_running() && member.offers("resources")).collect(),
        }
    }

    fn owner(&self, uri: &str) -> Option<&Member> {
        let lists_it = |member: &&Member| lock(&member.uris).contains(uri) || lock(&member.templates).contains(uri);
        let has_template = |member: &&Member| lock(&member.templates).iter().any(|template| fits(template, uri));
        self.iter().find(lists_it).or_else(|| self.iter().find(has_template))
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        for member in &self.members {
            member.upstream.leave(self.proxy);
        }
    }
}

impl Member {
    /// Gives a tool or a prompt the name that clients know it by.
    pub(super) fn qualify(&self, mut entry: Json) -> Json {
        if let (Some(server), Some(name)) = (&self.name, entry["name"].as_str()) {
            entry["name"] = named::qualify(server, name).into();
        }
        entry
    }

    fn bare<'a>(&self, qualified: &'a str) -> Option<&'a str> {
        match &self.name {
            Some(name) => named::split(qualified).filter(|(server, _)| server == name).map(|(_, bare)| bare),
            None => Some(qualified),
        }
    }

    fn offers(&self, capability: &str) -> bool {
        self.upstream.server_info().is_none_or(|info| !info.capabilities[capability].is_null())
    }

    async fn list(&self, list: &List) -> Vec<Json> {
        let is_up = matches!(timeout(START_WAIT, self.upstream.ensure_connected()).await, Ok(Ok(())));
        if !is_up || !self.offers(list.capability) {
            return Vec::new();
        }
        let Ok(Ok(entries)) = timeout(ANSWER_WAIT, self.upstream.list(list.method, list.key)).await else {
            tracing::debug!(server = self.name, list = list.method, "a server gave no list");
            return Vec::new();
        };
        let known = match list.id {
            "uri" => &self.uris,
            "uriTemplate" => &self.templates,
            _ => return entries.into_iter().map(|prompt| self.qualify(prompt)).collect(),
        };
        *lock(known) = entries.iter().filter_map(|entry| entry[list.id].as_str()).map(String::from).collect();
        entries
    }
}

async fn request(upstream: &Upstream, method: &str, params: Object, caller: &Caller) -> Result<Object, LinkError> {
    upstream.request(Outgoing { caller: Some(caller), ..Outgoing::new(method, params) }).await
}

/// Says whether a URI has the literal parts of an RFC 6570 template, with any text in place of each expression.
fn fits(template: &str, uri: &str) -> bool {
    let mut literals = template.split('{').map(|part| part.split_once('}').map_or(part, |(_, literal)| literal));
    let Some(mut rest) = uri.strip_prefix(literals.next().unwrap_or_default()) else { return false };
    let Some(last) = literals.next_back() else { return rest.is_empty() };
    for literal in literals {
        let Some((_, after)) = rest.split_once(literal) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}
