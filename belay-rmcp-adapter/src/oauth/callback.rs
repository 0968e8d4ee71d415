//! Waits on loopback for the browser to bring the authorization server's answer.
//!
//! Any process or web page can reach the port, so a request without the login's `state` changes nothing.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use oauth2::url::form_urlencoded;
use subtle::ConstantTimeEq as _;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub(super) const PATH: &str = "/callback";
/// How long the last page has to reach the browser, which may keep other connections open.
const LAST_PAGE_TIMEOUT: Duration = Duration::from_millis(500);

/// The parameters of a URL's query.
pub(super) type Query = HashMap<String, String>;

/// Returns the query of the first request that has `state`.
pub(super) async fn receive(listener: TcpListener, state: String) -> Query {
    let answer = Arc::new(OnceLock::new());
    let answered = CancellationToken::new();
    let handle = {
        let answer = answer.clone();
        let answered = answered.clone();
        move |uri: Uri| async move {
            let query = parse_query(uri.query());
            let has_state = query.get("state").is_some_and(|given| given.as_bytes().ct_eq(state.as_bytes()).into());
            if !has_state {
                return (StatusCode::BAD_REQUEST, "This is not the login that Belay is waiting for.");
            }
            answer.get_or_init(|| query);
            answered.cancel();
            (StatusCode::OK, "Belay has the answer. Close this page, and go back to the terminal.")
        }
    };
    let router = Router::new().route(PATH, get(handle));
    let serving = axum::serve(listener, router).with_graceful_shutdown(answered.clone().cancelled_owned());
    let last_page_overdue = async {
        answered.cancelled().await;
        tokio::time::sleep(LAST_PAGE_TIMEOUT).await;
    };
    tokio::select! {
        _ = serving => {}
        () = last_page_overdue => {}
    }
    answer.get().cloned().unwrap_or_default()
}

pub(super) fn parse_query(query: Option<&str>) -> Query {
    form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect()
}
