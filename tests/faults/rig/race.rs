//! Many clients in several processes, let go at one instant.
//!
//! Each is held where it is about to write, and none goes on until all are there. So every client
//! has decided on the same state, however busy the machine, and only the database can part them.

use std::fs::File;

use belay::Value;

use super::{Order, Process, Site};
use crate::child::orders::GATE;

pub(crate) struct Race<'a> {
    site: &'a Site,
    processes: Vec<Process<'a>>,
    clients_each: usize,
}

impl<'a> Race<'a> {
    pub(crate) fn new(site: &'a Site, processes: usize, clients_each: usize) -> Self {
        Self { site, processes: (0..processes).map(|_| site.spawn()).collect(), clients_each }
    }

    /// Gives each client its order, by its number from 0, and asserts the status of every answer.
    #[track_caller]
    pub(crate) fn prepare(&mut self, order: impl Fn(usize) -> Order, status: &str) -> Vec<Value> {
        self.send(order);
        self.expect(status)
    }

    /// Races the clients' orders, and returns their answers in the order of their numbers.
    pub(crate) fn run(&mut self, order: impl Fn(usize) -> Order) -> Vec<Value> {
        let gate = File::create(self.site.dir().join(GATE)).unwrap();
        gate.lock().unwrap();
        self.send(|client| Order::Hold(Box::new(order(client))));
        self.expect("held");
        gate.unlock().unwrap();
        self.answers()
    }

    fn send(&mut self, order: impl Fn(usize) -> Order) {
        for client in 0..self.processes.len() * self.clients_each {
            self.processes[client / self.clients_each].send(client, &order(client));
        }
    }

    #[track_caller]
    fn expect(&mut self, status: &str) -> Vec<Value> {
        let answers = self.answers();
        assert!(answers.iter().all(|answer| answer["status"] == status), "not all {status}: {answers:#?}");
        answers
    }

    fn answers(&mut self) -> Vec<Value> {
        let mut answers = Vec::new();
        for process in &mut self.processes {
            answers.extend((0..self.clients_each).map(|_| process.receive().expect("a process ended in a race")));
        }
        answers.sort_by_key(|(client, _)| *client);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}
