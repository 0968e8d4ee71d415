//! `kill -9`, in processes that resume a session, repeat its last calls, make new ones and rewind.
//!
//! `BELAY_SEED` fixes each process's new calls and the point at which it is killed. Some kills come
//! at that point, and the rest a random time later, wherever in Belay or the database that may be.

use std::time::Duration;
use std::{env, thread};

use belay::{SessionId, json};
use fastrand::Rng;

use crate::child::orders::{Death, Point, Setup};
use crate::rig::{Evidence, Order, Process, Site, Step, add};

/// Processes that run at the same time, so that some kills meet another writer and some do not.
const LANES: usize = 2;
const SESSIONS: usize = 20;
const KILLS_EACH: usize = 10;
const CALLS_EACH: usize = 4;

const TOOLS: [&str; 4] = ["add", "add_reconciled", "add_idempotent", "add_blind"];
const IN_A_TOOL: [Point; 4] = [Point::Adding, Point::Added, Point::Removing, Point::Removed];
const PAST_A_REWINDS_HOLD: Duration = Duration::from_secs(11);
const PAST_A_DEADLINE: Duration = Duration::from_secs(660);

on_both_databases!(two_hundred_kills_hide_no_effect_and_repeat_none);

fn two_hundred_kills_hide_no_effect_and_repeat_none(site: fn() -> Site) {
    let seed: u64 = env::var("BELAY_SEED").map_or(0, |seed| seed.parse().expect("BELAY_SEED is a number"));
    let (site, mut rng) = (&site(), Rng::with_seed(seed));
    let mut starter = site.spawn();
    let mut aims = TOOLS.into_iter().flat_map(|tool| IN_A_TOOL.map(|point| (tool, point)));
    let mut victims: Vec<_> = (0..SESSIONS).map(|_| Victim::new(starter.work([]), aims.next(), rng.fork())).collect();
    drop(starter);

    thread::scope(|scope| {
        for lane in victims.chunks_mut(SESSIONS / LANES) {
            scope.spawn(move || {
                for victim in lane {
                    (0..KILLS_EACH).for_each(|life| victim.live_and_die(site, life));
                    victim.survive(site);
                }
            });
        }
    });
    let evidence = site.audit();
    let left = evidence.intents().find(|step| step.tool() == Some("add_reconciled") && !step.is_settled());
    assert!(left.is_none(), "a step that a read could settle is still in doubt: {left:?}");
    assert_windows_were_hit(&evidence);
}

/// One session, through its processes.
struct Victim {
    session: SessionId,
    /// The tool and the point of its first kill, so that no window is left to luck.
    aim: Option<(&'static str, Point)>,
    rng: Rng,
    ahead: Duration,
    /// The last keyed calls that were begun, answered or not. A rewind frees keys, and so empties it.
    repeats: Vec<Order>,
}

impl Victim {
    fn new(session: SessionId, aim: Option<(&'static str, Point)>, rng: Rng) -> Self {
        Self { session, aim, rng, ahead: Duration::ZERO, repeats: Vec::new() }
    }

    fn live_and_die(&mut self, site: &Site, life: usize) {
        self.ahead += if self.rng.bool() { PAST_A_REWINDS_HOLD } else { PAST_A_DEADLINE };
        let aim = self.aim.take();
        let death = aim.map_or_else(|| self.death(), |(_, point)| Death { point, nth: 0, delay: Duration::ZERO });
        let mut orders = vec![Order::Resume(self.session.clone()), Order::Reopen];
        orders.extend(self.repeats.iter().cloned());
        let first_new = orders.len();
        for call in 0..CALLS_EACH {
            let item = format!("{}-{life}-{call}", self.session);
            orders.push(aim.map_or_else(|| self.call(&item), |(tool, _)| add(tool, &item)));
        }
        if self.rng.u8(..4) == 0 || matches!(death.point, Point::Removing | Point::Removed) {
            orders.push(Order::Rewind);
        }

        let mut process = Process::spawn(site, &Setup { ahead: self.ahead, death: Some(death), ..site.setup() });
        orders.iter().chain([&Order::Die]).for_each(|order| process.send(0, order));
        let answers = process.last_words();
        for (order, answer) in orders.iter().zip(&answers) {
            let is_expected = match answer["status"].as_str().unwrap() {
                "refused" => answer["code"] == "step_indeterminate",
                "failed" => answer["code"] == "upstream_rejected",
                status => ["ok", "done", "rewound"].contains(&status),
            };
            assert!(is_expected, "{order:?}: {answer}");
        }

        for order in orders.into_iter().take(answers.len() + 1).skip(first_new) {
            match &order {
                Order::Govern { tool, .. } if tool != "add_blind" => self.repeats.push(order),
                Order::Rewind => self.repeats.clear(),
                _ => {}
            }
        }
        self.repeats.drain(..self.repeats.len().saturating_sub(2));
    }

    fn death(&mut self) -> Death {
        let (point, passes) = self
            .rng
            .choice([
                (Point::Opening, 1),
                (Point::Committing, 3 * CALLS_EACH),
                (Point::Committed, 3 * CALLS_EACH),
                (Point::Adding, CALLS_EACH - 1),
                (Point::Added, CALLS_EACH - 1),
                (Point::Removing, 2),
                (Point::Removed, 2),
            ])
            .unwrap();
        // Spread over orders of magnitude, since a commit takes 0.1 ms on one disk and 10 ms on another.
        let micros = if self.rng.bool() { 0.0 } else { 10_f64.powf(1.0 + 3.0 * self.rng.f64()) };
        Death { point, nth: self.rng.usize(..passes), delay: Duration::from_micros(micros as u64) }
    }

    fn call(&mut self, item: &str) -> Order {
        let tool = self.rng.choice(TOOLS).unwrap();
        if self.rng.u8(..10) == 0 {
            return Order::Govern { tool: tool.into(), args: json!({ "item": item, "key": item, "unwanted": true }) };
        }
        add(tool, item)
    }

    /// After all that, the session still rewinds and works.
    fn survive(&self, site: &Site) {
        let mut process = Process::spawn(site, &Setup { ahead: self.ahead + PAST_A_DEADLINE, ..site.setup() });
        process.expect(Order::Resume(self.session.clone()), "ok");
        process.expect(Order::Rewind, "rewound");
        process.expect(Order::Reopen, "ok");
        process.expect(add("add", &format!("{}-last", self.session)), "done");
    }
}

fn assert_windows_were_hit(evidence: &Evidence) {
    let effects = |step: &Step| evidence.effects(step.item().unwrap()).len();
    let was_cut = |step: &Step, tool| step.has("step_indeterminate") && step.tool() == Some(tool);
    let undos = |step: &Step| step.payloads("compensation_started").count();
    let undo_was_cut = |step: &Step| undos(step) > step.payloads("compensation_executed").count();
    let hit = |window: &str, holds: &dyn Fn(&Step) -> bool| {
        let count = evidence.intents().filter(|step| holds(step)).count();
        println!("{count} of {} steps: {window}", evidence.intents().count());
        assert!(count > 0, "the kills missed a window: {window}");
    };
    hit("in doubt, with its effect", &|step| !step.is_settled() && effects(step) == 1);
    hit("in doubt, without its effect", &|step| !step.is_settled() && effects(step) == 0);
    hit("reconciled as applied", &|step| was_cut(step, "add_reconciled") && step.has("step_committed"));
    hit("reconciled as not applied", &|step| was_cut(step, "add_reconciled") && step.has("step_failed"));
    hit("sent again", &|step| step.has("step_resent") && step.has("step_committed"));
    hit("undo cut before its effect, and sent again", &|step| undos(step) > 1);
    hit("undo cut after its effect", &|step| undo_was_cut(step) && undos(step) == 1 && effects(step) == 2);
    assert!(evidence.told.iter().any(|answer| answer["replayed"] == true), "no repeat found its call done");
    assert!(evidence.told.iter().any(|answer| answer["status"] == "refused"), "no repeat found its call in doubt");
}
