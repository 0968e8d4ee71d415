//! What a transport says of a failure reaches the caller and the ledger.

use belay::CallError;

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_failure_keeps_its_code_status_and_wait() {
    let rig = Rig::new().await;
    let busy = CallError::rejected("busy").with_code(Code::UpstreamRateLimited).with_status(429);
    rig.world.quirk("charge", Quirk::Fail(busy.with_retry_after(2 * SECOND)));
    let told = rig.govern(charge(5, "a")).await.to_json();
    assert_eq!(told["status"], "failed");
    for said in [&told, &rig.stored("step_failed").await[0]["error"]] {
        let parts = ["code", "upstream_status", "retry_after_ms", "retryable"].map(|part| &said[part]);
        assert_eq!(json!(parts), json!(["upstream_rate_limited", 429, 2000, true]));
    }
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_mutation_stays_unknown_and_shows_what_went_wrong() {
    let rig = Rig::new().await;
    rig.world
        .quirk("charge", Quirk::Fail(CallError::lost("gateway").with_code(Code::UpstreamTimeout).with_status(504)));
    let told = rig.govern(charge(5, "a")).await.to_json();
    assert_eq!(
        json!([told["status"], told["code"], told["retryable"]]),
        json!(["unknown", "step_indeterminate", false])
    );
    for said in [&told, &rig.stored("step_indeterminate").await[0]] {
        assert_eq!(json!([said["upstream_code"], said["upstream_status"]]), json!(["upstream_timeout", 504]));
    }
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_transport_cannot_speak_for_belay() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Fail(CallError::rejected("no").with_code(Code::AlreadyApplied)));
    assert_eq!(failed(rig.govern(charge(5, "a")).await), Code::UpstreamRejected);
}
