//! Tests undo contracts on live tools: makes sample calls through a governor, rewinds them, and compares
//! what some reads show before and after. What those reads show is called the *world*.
//!
//! ```
//! use std::sync::{Arc, atomic::{AtomicI64, Ordering::SeqCst}};
//!
//! use belay::{ContractSet, Source, Tools, Value, json};
//! use belay_guard::prove::{Prover, Scratch, Verdict};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let contracts = ContractSet::from_yaml(
//!     r#"{ belay_contract: "0.2", tool: set, reversibility: reversible,
//!          effects: [{ type: update, resource: dial, count: 1 }], undo: { tool: set, args: { to: 0 } } }"#,
//! )?;
//! let samples = r#"{ belay_samples: "0.1", reads: [{ tool: get }], samples: [{ tool: set, args: { to: 7 } }] }"#;
//! let mut lab = |_: &Scratch| {
//!     let dial = Arc::new(AtomicI64::new(0));
//!     let shown = dial.clone();
//!     Tools::new().read("get", move |_: Value| std::future::ready(Ok(shown.load(SeqCst)))).mutation("set", move |args: Value| {
//!         dial.store(args["to"].as_i64().unwrap_or_default(), SeqCst);
//!         std::future::ready(Ok(json!({})))
//!     })
//! };
//!
//! let proof = Prover::new(contracts, [Source::new("samples", samples.as_bytes())])?.run(&mut lab).await;
//! // Zero is the way back from the first call, and not from a second.
//! assert_eq!(proof.contracts()[0].verdict(), Verdict::Refuted);
//! # Ok(())
//! # }
//! ```

mod difference;
mod lab;
mod live;
mod proof;
mod samples;
mod scene_run;
mod schedule;
mod shrink;
mod tally;
mod transport;
mod trial;
mod view;

use std::fmt;
use std::time::Duration;

use belay::{ContractSet, Error, Source};

pub use self::lab::{Lab, Scratch};
pub use self::proof::{Judged, Proof, Verdict};
use self::samples::Scene;
use self::scene_run::SceneRun;
use self::tally::Tally;
use crate::error::invalid;
use crate::redact::{DISTINCTIVE_BYTES, Redactor, holds_credential, in_arguments};

/// Contracts, and the samples to test them with.
#[must_use]
pub struct Prover {
    contracts: ContractSet,
    scenes: Vec<Scene>,
    seed: u64,
    orders: u16,
    timeout: Duration,
    redactor: Redactor,
}

impl Prover {
    /// Reads samples files, and checks them against the contracts.
    ///
    /// # Errors
    /// If a file is broken, or there is no scene. The message gives the file, the line and the remedy.
    pub fn new<'a>(contracts: ContractSet, samples: impl IntoIterator<Item = Source<'a>>) -> Result<Self, Error> {
        let files = samples.into_iter().map(|source| samples::load(source, &contracts));
        let scenes: Vec<_> = files.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
        if scenes.is_empty() {
            return Err(invalid("the samples are empty; write a scene with `belay_samples`, `reads` and `samples`"));
        }
        let timeout = Duration::from_secs(30);
        let redactor = Redactor::new([]);
        Ok(Self { contracts, scenes, seed: 0, orders: 5, timeout, redactor }.secrets([]))
    }

    /// Sets the seed of the random orders. It is 0 by default, so that a run repeats.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets how many random orders of each scene's samples are tried. The default is 5.
    pub fn orders(self, orders: u16) -> Self {
        Self { orders, ..self }
    }

    /// Sets how long the tools have to start, and to answer one call. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Names values that must not appear in the proof, such as a server's credentials. Those in a
    /// scene's `env` are hidden in any case.
    pub fn secrets(self, secrets: impl IntoIterator<Item = String>) -> Self {
        let variables = self.scenes.iter().flat_map(|scene| &scene.env);
        let own = variables.filter(|(name, value)| holds_credential(name) && value.len() >= DISTINCTIVE_BYTES);
        Self { redactor: Redactor::new(secrets.into_iter().chain(own.map(|(_, value)| value.clone()))), ..self }
    }

    /// Finds the credentials in a server's command line, to pass to [`Prover::secrets`].
    ///
    /// They are the values of flags and settings with names such as `--token` or `API_KEY=`, and the passwords and
    /// secret query parameters of URLs. This goes by names, so it misses a credential that nothing marks as one.
    ///
    /// ```
    /// use belay_guard::prove::Prover;
    ///
    /// let found = Prover::credentials_in(&["--token", "s3cr3t-value", "--verbose"].map(String::from));
    /// assert!(found.contains(&"s3cr3t-value".to_owned()));
    /// ```
    pub fn credentials_in(arguments: &[String]) -> Vec<String> {
        in_arguments(arguments)
    }

    /// Tests the contracts. **This changes the lab's tools, and a wrong undo leaves them changed.**
    ///
    /// Tools that hang, die or panic are no error, and leave contracts untested. If the future is
    /// dropped, the caller must [close](Lab::close) the lab.
    pub async fn run(&self, lab: &mut impl Lab) -> Proof {
        let started_at = crate::disk::now();
        let mut tally = Tally::default();
        for number in 0..self.scenes.len() {
            SceneRun::run(self, number, lab, &mut tally).await;
        }
        let mut contracts = tally.verdicts(&self.contracts, &self.scenes);
        for judged in &mut contracts {
            judged.reason = self.redactor.text(&judged.reason);
        }
        let settings = format!(
            "Contracts {}, in up to {} random orders with seed {}.",
            self.contracts.hash(),
            self.orders,
            self.seed
        );
        Proof { contracts, started_at, settings }
    }

    /// Returns the redactor if values may be shown at all. They may not if a contract has `redact`, because any value
    /// could then be a secret that the redactor does not know.
    fn value_redactor(&self) -> Option<&Redactor> {
        (!self.contracts.has_secrets()).then_some(&self.redactor)
    }
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prover").field("contracts", &self.contracts).field("seed", &self.seed).finish_non_exhaustive()
    }
}
