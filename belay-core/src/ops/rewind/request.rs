//! What an operator asks of a rewind.

use std::collections::BTreeSet;
use std::fmt;

use crate::base::error::{Code, Error};
use crate::session::state::State;

/// How many steps can be chosen for one rewind. They are held in place, which lets a [`Rewind`] be copied.
const CHOSEN_MAX: usize = 256;

/// How far to rewind, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rewind {
    pub(super) to_step: Option<u64>,
    only: Option<Chosen>,
    pub(super) dry_run: bool,
    pub(super) skip_and_continue: bool,
    pub(super) force: bool,
    pub(super) server_moved: bool,
}

impl Rewind {
    /// Takes back every step.
    pub fn all() -> Self {
        Self::default()
    }

    /// Takes back the steps after this one, and keeps it.
    pub fn to_step(step: u64) -> Self {
        Self { to_step: Some(step), ..Self::default() }
    }

    /// Takes back these steps and no others, up to 256 of them. The agent's mutations wait meanwhile, and the session
    /// then goes on. A step is a conflict if a later one that stays has worked on the same thing.
    pub fn only(steps: impl IntoIterator<Item = u64>) -> Self {
        let mut given = BTreeSet::new();
        for step in steps {
            given.insert(step);
            if given.len() > CHOSEN_MAX {
                break;
            }
        }
        let mut chosen = Chosen { steps: [0; CHOSEN_MAX], count: given.len() };
        for (place, step) in chosen.steps.iter_mut().zip(given) {
            *place = step;
        }
        Self { only: Some(chosen), ..Self::default() }
    }

    /// Only says what would happen. It changes nothing and fences nothing.
    #[must_use]
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Says whether it is a dry run.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Goes on to older steps after one that conflicts, fails or pauses.
    #[must_use]
    pub fn skip_and_continue(self) -> Self {
        Self { skip_and_continue: true, ..self }
    }

    /// Undoes a step although someone has changed the same thing since. What that overwrites is
    /// saved in the ledger first.
    #[must_use]
    pub fn force(self) -> Self {
        Self { force: true, ..self }
    }

    /// Says that the governor's servers are those that the session used, although their
    /// [settings](crate::Server) have changed. Without this, such a rewind is refused.
    #[must_use]
    pub fn server_moved(self) -> Self {
        Self { server_moved: true, ..self }
    }
}

/// The steps that are chosen, in rising order.
#[derive(Clone, Copy)]
struct Chosen {
    steps: [u64; CHOSEN_MAX],
    /// More than `CHOSEN_MAX` if too many were given.
    count: usize,
}

impl Rewind {
    /// Returns the chosen steps, or `None` if all are taken back that come after some step.
    pub(super) fn chosen(&self) -> Option<&[u64]> {
        self.only.as_ref().map(Chosen::as_slice)
    }

    /// Returns the highest step number up to which no step is to be taken back.
    pub(super) fn last_kept_step(&self) -> u64 {
        let before_chosen = self.chosen().and_then(<[u64]>::first).map(|first| first.saturating_sub(1));
        before_chosen.or(self.to_step).unwrap_or(0)
    }

    pub(super) fn takes_back(&self, step: u64) -> bool {
        step > self.last_kept_step() && self.chosen().is_none_or(|chosen| chosen.binary_search(&step).is_ok())
    }

    /// Fails unless the session has each step that the request names.
    pub(super) fn check(&self, state: &State) -> Result<(), Error> {
        if let Some(Chosen { count, .. }) = self.only.as_ref().filter(|only| !(1..=CHOSEN_MAX).contains(&only.count)) {
            let code = if *count == 0 { Code::InvalidRequest } else { Code::LimitExceeded };
            return Err(Error::new(code, format!("choose 1 to {CHOSEN_MAX} steps for one rewind")));
        }
        // To go back to step 0 is to keep none.
        let mut named = self.chosen().unwrap_or_default().iter().copied().chain(self.to_step.filter(|step| *step > 0));
        named.try_for_each(|step| state.check_has_step(step))
    }
}

impl Chosen {
    fn as_slice(&self) -> &[u64] {
        &self.steps[..self.count.min(CHOSEN_MAX)]
    }
}

impl fmt::Debug for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
