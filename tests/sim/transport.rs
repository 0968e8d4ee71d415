//! The network between a process and the world's tools.

use std::future::pending;

use belay::{CallError, Reply, Request, ToolInfo, Transport, Value, async_trait};
use futures_util::FutureExt as _;

use crate::faults::Fault::{AnswerLate, AnswerLost, CallNotSent, CallRejected, EffectLate, RequestLost};
use crate::process::Link;
use crate::sim::pass;
use crate::world::{ENTRIES, PAYMENTS, Purpose, READS, UNDOS};

impl Link {
    /// Puts a request on the wire. It arrives whatever becomes of its sender.
    fn send_request(&self, request: &Request, purpose: Purpose, delay: u64) -> impl Future<Output = Value> {
        let (link, request) = (self.clone(), request.clone());
        link.sim.state().world.on_the_wire.push(purpose);
        let arrival = tokio::spawn(async move {
            pass(delay).await;
            let mut state = link.sim.state();
            let at = state.world.on_the_wire.iter().position(|sent| *sent == purpose).unwrap();
            state.world.on_the_wire.swap_remove(at);
            let result = state.serve(&request, purpose);
            state.log(format_args!("world serves {link}: {} {} -> {result}", request.tool(), request.args()));
            result
        });
        arrival.map(Result::unwrap)
    }

    async fn try_call(&self, request: &Request) -> Result<Value, CallError> {
        let (purpose, fault, latency, deadline) = {
            let mut state = self.sim.state();
            let purpose = state.sent(self, request);
            let fault = state.strike(&[CallNotSent, CallRejected, RequestLost, AnswerLost, AnswerLate, EffectLate]);
            (purpose, fault, state.mix.tool_latency_ms, state.mix.deadline_ms)
        };
        let Some(purpose) = purpose else { return Err(CallError::rejected("it has no intent")) };
        // The promise ends here: a tool that acts after the deadline in the call's intent may do so
        // when Belay has come to believe that the call was not applied.
        let left =
            self.sim.state().ledger.deadline_ms(purpose).map_or(u64::MAX, |at| (at - self.now_ms()).max(0) as u64);
        let send = |longest| self.send_request(request, purpose, self.sim.below(longest).min(left));
        let result = match fault {
            Some(CallNotSent) => return Err(CallError::not_sent("connection refused")),
            // A tool that answers with an error has changed nothing. Belay can only take its word.
            Some(CallRejected) => Some(Err(CallError::rejected("out of order"))),
            Some(RequestLost) => None,
            Some(AnswerLost) => send(latency).map(|_| None).await,
            Some(AnswerLate) => {
                let result = send(deadline).await;
                pass(self.sim.below(2 * deadline)).await;
                Some(Ok(result))
            }
            Some(EffectLate) => {
                drop(send(deadline));
                None
            }
            _ => Some(Ok(send(latency).await)),
        };
        pass(self.sim.below(latency)).await;
        match result {
            Some(result) => result,
            None if self.sim.one_in(3) => pending().await,
            None => Err(CallError::lost("broken pipe")),
        }
    }
}

#[async_trait]
impl Transport for Link {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        self.await_point().await;
        let mutations = ENTRIES.into_iter().chain(PAYMENTS).chain(UNDOS).chain(["mail"]).map(ToolInfo::new);
        Ok(mutations.chain(READS.map(|tool| ToolInfo::new(tool).read_only(true))).collect())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.await_point().await;
        let result = self.try_call(request).await;
        self.await_point().await;
        result.map(Reply::from)
    }
}
