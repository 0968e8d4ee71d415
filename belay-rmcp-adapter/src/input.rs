//! A server's requests for input from a client: elicitation, sampling and roots.
//!
//! A legacy server sends such a request by itself, and a modern one puts it in an `input_required` result. Both become
//! a [`Question`], which the proxy puts to the client in the form of the client's era.

use belay::exact::Json;
use futures_util::future::join_all;
use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use tokio::sync::{mpsc, oneshot};

use crate::protocol::{Object, TASKS_EXTENSION, object, strip_hop};

/// Each method that is relayed, and the capability of a client that takes it.
const METHODS: [(&str, &str); 3] =
    [("elicitation/create", "elicitation"), ("roots/list", "roots"), ("sampling/createMessage", "sampling")];
/// How many questions a server may have open.
pub(crate) const QUESTIONS_MAX: usize = 64;

pub(crate) type Reply = Result<Object, ErrorData>;

/// The capabilities of a client that the proxy can relay.
#[derive(Clone, Debug, Default)]
pub(crate) struct Offers {
    capabilities: Object,
    /// The client takes a task in place of a result, as the modern revision has it.
    pub(crate) takes_tasks: bool,
}

/// One request for input.
pub(crate) struct Question {
    /// What a modern client calls it.
    pub(crate) key: String,
    pub(crate) method: String,
    pub(crate) params: Object,
    /// Closed once the server no longer waits.
    pub(crate) reply: oneshot::Sender<Reply>,
}

/// The way to one client.
#[derive(Clone)]
pub(crate) struct Asker {
    pub(crate) offers: Offers,
    questions: mpsc::Sender<Vec<Question>>,
}

impl Offers {
    pub(crate) fn of(capabilities: &Json) -> Self {
        let offered = METHODS.iter().filter(|(_, name)| capabilities[*name].is_object());
        Self {
            capabilities: offered.map(|(_, name)| (*name, capabilities[*name].clone())).collect(),
            takes_tasks: capabilities["extensions"][TASKS_EXTENSION].is_object(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.capabilities.is_empty()
    }

    pub(crate) fn has_roots(&self) -> bool {
        self.capabilities.contains_key("roots")
    }

    pub(crate) fn without_roots(mut self) -> Self {
        self.capabilities.remove("roots");
        self
    }

    /// Adds the capabilities that are missing.
    pub(crate) fn add(&mut self, other: &Self) {
        for (name, details) in other.capabilities.iter() {
            self.capabilities.get_or_insert(name, details.clone());
        }
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.capabilities.keys().all(|name| self.capabilities.contains_key(name))
    }

    pub(crate) fn to_json(&self) -> Json {
        let mut capabilities = Json::from(self.capabilities.clone());
        if self.takes_tasks {
            capabilities["extensions"] = Json::from_iter([(TASKS_EXTENSION, Object::new())]);
        }
        capabilities
    }

    fn allow(&self, method: &str) -> bool {
        METHODS.iter().any(|(known, name)| *known == method && self.capabilities.contains_key(name))
    }
}

impl Asker {
    pub(crate) fn new(offers: Offers) -> (Self, mpsc::Receiver<Vec<Question>>) {
        let (questions, received) = mpsc::channel(QUESTIONS_MAX);
        (Self { offers, questions }, received)
    }

    /// Returns the same way, for a client that offers this.
    pub(crate) fn offering(self, offers: Offers) -> Self {
        Self { offers, ..self }
    }

    /// Puts requests to the client together, and returns its results under the same keys. Each request has a `method`
    /// and may have `params`. Dropping the future withdraws them.
    pub(crate) async fn ask(&self, requests: Object) -> Result<Object, ErrorData> {
        if requests.len() > QUESTIONS_MAX {
            return Err(too_many());
        }
        let mut questions = Vec::new();
        let mut replies = Vec::new();
        for (key, mut request) in requests {
            let method = request["method"].as_str().unwrap_or_default().to_owned();
            if !self.offers.allow(&method) {
                return Err(not_offered(&method));
            }
            let mut params = object(request["params"].take());
            strip_hop(&mut params);
            let (reply, replied) = oneshot::channel();
            questions.push(Question { key: key.to_string(), method, params, reply });
            replies.push(async { Ok((key, replied.await.map_err(|_| unanswered())??)) });
        }
        self.questions.send(questions).await.map_err(|_| unanswered())?;
        join_all(replies).await.into_iter().collect()
    }
}

pub(crate) fn not_offered(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("Belay has no client to which it can relay {method:?}"), None)
}

pub(crate) fn too_many() -> ErrorData {
    ErrorData::invalid_request(format!("more than {QUESTIONS_MAX} requests for input are open"), None)
}

pub(crate) fn unanswered() -> ErrorData {
    ErrorData::internal_error("the client has stopped waiting, and gave no answer", None)
}
