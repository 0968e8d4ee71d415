//! The network between a process and the world's tools.

use std::future::pending;

use belay::{CallError, Reply, Request, ToolInfo, Transport, Value, async_trait};
use futures_util::FutureExt as _;

use crate::erasing;
use crate::faults::Fault::{
    AnswerLate, AnswerLost, CallNotSent, CallRejected, EffectLate, ErrorAfterEffect, ErrorBeforeEffect, RequestLost,
    RewindStalls,
};
use crate::faults::ms;
use crate::process::{Link, can_suspend, suspend};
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

    /// Sends an undo call long after the rewind has last looked at its hold.
    async fn stall_and_call(&self, request: &Request) -> Result<Reply, CallError> {
        let Some(Purpose::Undo(id, call)) = self.sim.state().sent(self, request) else {
            return Err(CallError::rejected("it has no intent"));
        };
        let rewind = self.sim.state().ledger[id].undo[call].sender;
        suspend(ms(11_000 + self.sim.below(20_000))).await;
        self.await_point().await;
        let mut state = self.sim.state();
        state.wake(self, id, call, rewind);
        Ok(state.serve(request, Purpose::Undo(id, call)).into())
    }

    async fn try_call(&self, request: &Request) -> Result<Value, CallError> {
        let (purpose, fault, latency, deadline) = {
            let mut state = self.sim.state();
            let purpose = state.sent(self, request);
            let fault = state.strike(&[
                CallNotSent,
                CallRejected,
                ErrorBeforeEffect,
                ErrorAfterEffect,
                RequestLost,
                AnswerLost,
                AnswerLate,
                EffectLate,
            ]);
            // The transport is about to say that this never left, so its intent may be used once more.
            if state.mix.retries && matches!((fault, purpose), (Some(CallNotSent), Some(Purpose::Step(_)))) {
                state.world.sent.pop();
            }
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

            Some(CallRejected) => Some(Err(CallError::rejected("out of order"))),
            Some(ErrorBeforeEffect) => Some(Err(CallError::tool_error("exception"))),
            // To write what is there already is no effect.
            Some(ErrorAfterEffect) if self.sim.state().world.holds_already(request.args()) => {
                Some(Err(CallError::tool_error("exception")))
            }
            Some(ErrorAfterEffect) => send(latency).map(|_| Some(Err(CallError::tool_error("exception")))).await,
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
        if UNDOS.contains(&request.tool()) && can_suspend() && self.sim.state().strike(&[RewindStalls]).is_some() {
            return self.stall_and_call(request).await;
        }
        let result = self.try_call(request).await;
        self.await_point().await;
        result.map(|result| erasing::with_load(request.args(), result).into())
    }
}
